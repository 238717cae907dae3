/* What the limits find, put down to key patterns and to rules. */
#include "proxy/features/stats/state.h"

enum {
    MOST_RULES = 256
};

/* By name, so that the counts outlive a reload. */
struct tally {
    char rule[KW_NAME_SIZE];
    uint64_t refused, observed;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tallies;

static struct tally *tally_of(const char rule[KW_NAME_SIZE])
{
    struct tally *tally;
    HASH_FIND_STR(tallies, rule, tally);
    if (tally || HASH_COUNT(tallies) >= MOST_RULES || !(tally = calloc(1, sizeof *tally)))
        return tally;
    memcpy(tally->rule, rule, sizeof tally->rule);
    HASH_ADD_STR(tallies, rule, tally);
    if (tally->hh.tbl)
        return tally;
    free(tally);
    return NULL;
}

static struct kw_limit_figures *limits_of(const struct kw_event *event)
{
    struct kw_worker *worker = event->worker;
    struct kw_figures *figures =
        kw_traffic_of_key(&worker->stats->traffic, event->key, kw_now_ms(worker));
    return figures ? figures->limits : NULL;
}

static void note_size(struct kw_limit_figures *limit, uint64_t size)
{
    limit->largest = KW_MAX(limit->largest, size);
}

static void count_breach(const struct kw_event *event)
{
    const struct kw_breach *breach = event->breach;
    bool refused = kw_breach_refuses(breach);
    struct kw_limit_figures *limits = limits_of(event);
    if (limits) {
        struct kw_limit_figures *limit = &limits[breach->limit];
        *(refused ? &limit->refused : &limit->observed) += event->count;
        note_size(limit, breach->size);
    }
    pthread_mutex_lock(&lock);
    struct tally *tally = tally_of(breach->rule);
    if (tally)
        *(refused ? &tally->refused : &tally->observed) += event->count;
    pthread_mutex_unlock(&lock);
}

void kw_breaches_on_event(const struct kw_event *event)
{
    if (event->kind == KW_EVENT_BREACH)
        return count_breach(event);
    struct kw_limit_figures *limits =
        event->breach && event->type != KW_TYPE_STRING ? limits_of(event) : NULL;
    if (limits) {
        note_size(&limits[KW_LIMIT_max_elements], event->size.length);
        note_size(&limits[KW_LIMIT_max_bytes], event->size.bytes);
    }
}

void kw_breaches_write_rules(struct kw_report *report, const struct kw_policy *policy)
{
    kw_report_list(report, "rule");
    pthread_mutex_lock(&lock);
    for (uint32_t i = 0; i < policy->rule_count; i++) {
        const struct kw_rule *rule = &policy->rules[i];
        const struct tally *tally;
        HASH_FIND_STR(tallies, rule->name, tally);
        if (!tally && i >= MOST_RULES)
            continue;
        kw_report_row(report, NULL);
        kw_report_text(report, "rule", rule->name);
        kw_report_bytes(report, "owner", kw_str_of(rule->owner ? rule->owner : ""));
        kw_report_count(report, "refused", tally ? tally->refused : 0);
        kw_report_count(report, "observed", tally ? tally->observed : 0);
        kw_report_close(report);
    }
    kw_report_close(report);
    pthread_mutex_unlock(&lock);
}

void kw_breaches_stop(void)
{
    pthread_mutex_lock(&lock);
    KW_HASH_FREE(tallies, free);
    pthread_mutex_unlock(&lock);
}
