#include "proxy/features/storage/compress/coverage.h"

#include "policy/bigkeys/scripts.h"
#include "policy/rules/glob.h"
#include "proxy/features/storage/compress/state.h"
#include "proxy/runtime/log.h"
#include "proxy/runtime/random.h"

#include <utlist.h>

#define PREFIX KW_STR("z:")

enum {
    REFUSED_RETRY_MS = 2000,
    LINGER_MS = 10 * 60 * 1000 /* of a pattern that went unannounced: flushed, or evicted */
};

struct pattern {
    struct kw_str field, glob;
    struct kw_lease *lease;
    int64_t since; /* its stored value; 0 if it is not listed, or is being closed */
    bool listed, closing, claiming;
    uint64_t seen_ms; /* when it was added, or last known to be in Redis */
    uint64_t claimed_ms;
    uint64_t ripe_ms; /* when every proxy will know of it; 0 if that is not known */
    uint64_t used_ms; /* when an envelope last went in or out */
    struct kw_waiter claimed;
    struct pattern *next;
    char bytes[];
};

struct kw_coverage {
    struct kw_lease *lease;
    struct pattern *patterns;
    struct kw_parked ripening;
    struct kw_task ripe;
    uint64_t claim_after_ms;
};

static struct pattern *match(const struct kw_coverage *coverage, struct kw_str key)
{
    struct pattern *best = NULL;
    for (struct pattern *each = coverage->patterns; each; each = each->next)
        if ((!best || (each->ripe_ms && !best->ripe_ms)) && kw_glob_match(each->glob, key))
            best = each;
    return best && !kw_name_is_hidden(key) ? best : NULL;
}

typedef bool glob_test(struct kw_str glob, struct kw_str subject);

/* A rule's db and user are left aside: the value may be read under any other. */
static const struct kw_str *find_in_rules(const struct kw_policy *policy, glob_test *test,
                                          struct kw_str subject)
{
    static const struct kw_str every_key = {"*", 1};
    for (uint32_t at = 0; policy->summary.has_compress && at < policy->rule_count; at++) {
        const struct kw_rule *rule = &policy->rules[at];
        if (rule->compress == KW_UNLIMITED)
            continue;
        if (!rule->patterns.count && test(every_key, subject))
            return &every_key;
        for (size_t i = 0; i < rule->patterns.count; i++)
            if (test(rule->patterns.items[i], subject))
                return &rule->patterns.items[i];
    }
    for (uint32_t at = 0; at < policy->override_count; at++) {
        const struct kw_override *override = &policy->overrides[at];
        if (override->change.compress && override->change.compress != KW_UNLIMITED &&
            test(override->pattern, subject))
            return &override->pattern;
    }
    return NULL;
}

static bool any_glob(const struct kw_coverage *coverage, glob_test *test, struct kw_str subject)
{
    const struct kw_policy *policy = coverage->lease->split->worker->config->policy;
    for (const struct kw_lease *lease = coverage->lease; lease; lease = lease->first_db)
        for (const struct pattern *each = lease->listed->patterns; each; each = each->next)
            if (test(each->glob, subject))
                return true;
    return find_in_rules(policy, test, subject);
}

static bool was_met(const struct kw_worker *worker, struct kw_str key)
{
    if (kw_now_ms(worker) >= worker->compress->met_until_ms)
        return false;
    uint64_t hash = kw_hash(key);
    return worker->compress->met[hash % KW_MET_KEYS] == hash;
}

bool kw_coverage_has(const struct kw_coverage *coverage, struct kw_str key)
{
    return coverage &&
           (any_glob(coverage, kw_glob_match, key) ||
            was_met(coverage->lease->split->worker, key)) &&
           !kw_name_is_hidden(key);
}

static bool may_start_with(struct kw_str glob, struct kw_str prefix)
{
    size_t same = 0;
    int byte = 0;
    while (glob.len && same < prefix.len &&
           (byte = kw_glob_take(&glob)) == (unsigned char)prefix.ptr[same])
        same++;
    return byte < 0 || same == prefix.len;
}

bool kw_coverage_reached_by(const struct kw_coverage *coverage, struct kw_str sort_pattern)
{
    struct kw_str after = sort_pattern, before = kw_str_cut(&after, '*');
    const char *arrow = after.len ? memmem(after.ptr, after.len, "->", 2) : NULL;
    if (before.len == sort_pattern.len || (arrow && arrow + 2 < after.ptr + after.len))
        return false;
    return any_glob(coverage, may_start_with, before);
}

static void ripen(struct kw_task *task)
{
    kw_parked_release(&KW_CONTAINER(task, struct kw_coverage, ripe)->ripening);
}

static void take_claim(struct kw_waiter *waiter, struct kw_str reply)
{
    struct pattern *pattern = KW_CONTAINER(waiter, struct pattern, claimed);
    struct kw_lease *lease = pattern->lease;
    uint64_t now = kw_now_ms(lease->split->worker);
    struct kw_value result = kw_value_of(reply);
    pattern->claiming = false;
    if (result.type == '*') {
        int64_t age_ms = kw_value_next(&result.items).number;
        pattern->ripe_ms = now + KW_LEASE_MS - KW_MIN(KW_MAX(age_ms, 0), KW_LEASE_MS);
        pattern->seen_ms = pattern->claimed_ms = now;
        pattern->closing = false;
    } else {
        lease->listed->claim_after_ms = now + REFUSED_RETRY_MS;
        if (kw_memo_once(lease->split, KW_MEMO_LEFT_ALONE, lease->db, pattern->field, LINGER_MS))
            kw_log(KW_LOG_WARNING, "values in db %u are not being compressed: %.*s", lease->db,
                   (int)result.text.len, result.text.ptr);
    }
    kw_parked_release(&lease->listed->ripening);
}

static void claim(struct pattern *pattern)
{
    struct kw_lease *lease = pattern->lease;
    struct kw_worker *worker = lease->split->worker;
    if (pattern->claiming || worker->stopping || kw_now_ms(worker) < lease->listed->claim_after_ms)
        return;
    pattern->claiming = true;
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_cover, 1, 2);
    kw_write_bulk(&command, KW_REGISTRY);
    kw_write_bulk(&command, pattern->field);
    kw_write_random(lease->split->worker, &command);
    kw_ask(kw_pool_of_proxy(worker, lease->db, 2), KW_REGISTRY, &command, 1, &pattern->claimed);
}

/* NULL if memory has run out. */
static struct pattern *find_or_add(struct kw_lease *lease, struct kw_str glob)
{
    struct pattern *pattern;
    LL_FOREACH (lease->listed->patterns, pattern)
        if (kw_str_equal(pattern->glob, glob))
            return pattern;
    if (!(pattern = malloc(sizeof *pattern + PREFIX.len + glob.len)))
        return NULL;
    *pattern = (struct pattern){.field = {pattern->bytes, PREFIX.len + glob.len},
                                .glob = {pattern->bytes + PREFIX.len, glob.len},
                                .lease = lease,
                                .seen_ms = kw_now_ms(lease->split->worker),
                                .claimed.done = take_claim};
    memcpy(mempcpy(pattern->bytes, PREFIX.ptr, PREFIX.len), glob.ptr, glob.len);
    LL_APPEND(lease->listed->patterns, pattern);
    kw_leases_publish(lease->split);
    return pattern;
}

static struct kw_str glob_of_rule(const struct kw_client *client, struct kw_str key)
{
    const struct kw_policy *policy = client->worker->config->policy;
    const struct kw_rule *rule = kw_client_rule(client, key);
    for (uint32_t i = 0; i < policy->override_count; i++)
        if (rule->overrides >> i & 1 && policy->overrides[i].change.compress)
            return policy->overrides[i].pattern;
    for (size_t i = 0; i < rule->patterns.count; i++)
        if (kw_glob_match(rule->patterns.items[i], key))
            return rule->patterns.items[i];
    return KW_STR("*");
}

static void have_listed(struct kw_lease *lease, const struct kw_client *client, struct kw_str key)
{
    struct pattern *pattern = match(lease->listed, key);
    if ((pattern || (pattern = find_or_add(lease, glob_of_rule(client, key)))) && !pattern->ripe_ms)
        claim(pattern);
}

static bool is_settled(struct kw_coverage *coverage, struct kw_client *client, struct kw_str key)
{
    const struct pattern *pattern = match(coverage, key);
    uint64_t now = kw_now_ms(client->worker);
    if (!pattern || (!pattern->claiming && pattern->ripe_ms <= now))
        return true;
    kw_client_park(client, &coverage->ripening);
    if (!pattern->claiming && !coverage->ripe.queue)
        kw_task_after(client->worker, &coverage->ripe, 1000 * (pattern->ripe_ms - now + 1));
    return false;
}

bool kw_coverage_ready(struct kw_client *client, struct kw_str key)
{
    struct kw_lease *own = kw_lease_find(client->worker->split, client->db);
    if (kw_name_is_hidden(key) || client->worker->stopping)
        return true;
    for (struct kw_lease *lease = own; lease; lease = lease->first_db)
        have_listed(lease, client, key);
    for (struct kw_lease *lease = own; lease; lease = lease->first_db)
        if (!is_settled(lease->listed, client, key))
            return false;
    return true;
}

/* A login that is kept out of db 0 still compresses. */
bool kw_coverage_allows(struct kw_client *client, struct kw_str key)
{
    struct kw_lease *own = kw_lease_find(client->worker->split, client->db);
    struct pattern *pattern = own ? match(own->listed, key) : NULL;
    uint64_t now = kw_now_ms(client->worker);
    if (!pattern || !pattern->ripe_ms || now < pattern->ripe_ms || now >= own->until_ms)
        return false;
    for (struct kw_lease *lease = own; lease; lease = lease->first_db)
        if ((pattern = match(lease->listed, key)))
            pattern->used_ms = lease->used_ms = now;
    return true;
}

/* Any login that can write can make an envelope, so none may add a pattern of its own making. */
void kw_coverage_meet(struct kw_client *client, struct kw_str key)
{
    struct kw_worker *worker = client->worker;
    struct kw_lease *lease = kw_lease_find(worker->split, client->db);
    if (!lease || kw_name_is_hidden(key))
        return;
    struct pattern *pattern = match(lease->listed, key);
    const struct kw_str *glob =
        pattern ? NULL : find_in_rules(worker->config->policy, kw_glob_match, key);
    if (pattern || (glob && (pattern = find_or_add(lease, *glob)))) {
        if (!pattern->listed && !pattern->ripe_ms)
            claim(pattern);
        return;
    }
    uint64_t hash = kw_hash(key), now = kw_now_ms(worker);
    bool is_first = now >= worker->compress->met_until_ms;
    worker->compress->met[hash % KW_MET_KEYS] = hash;
    worker->compress->met_until_ms = now + LINGER_MS;
    if (is_first)
        kw_leases_publish(worker->split);
}

static bool list(struct kw_lease *lease, struct kw_str glob, struct kw_str value)
{
    struct pattern *pattern = find_or_add(lease, glob);
    if (!pattern)
        return false;
    int64_t since;
    pattern->closing = !kw_str_to_int(value, &since);
    since = pattern->closing ? 0 : since;
    if (pattern->closing || (pattern->since && pattern->since != since))
        pattern->ripe_ms = 0;
    pattern->since = since;
    pattern->listed = true;
    return true;
}

/* For a pattern that the registry does not list. */
static void miss(struct pattern *pattern)
{
    struct kw_lease *lease = pattern->lease;
    /* A claim that was answered after this read was sent is not in it yet. */
    if (!pattern->since && pattern->ripe_ms && pattern->claimed_ms >= lease->asked_ms)
        return;
    pattern->since = 0;
    pattern->ripe_ms = 0;
    if (pattern->used_ms && pattern->used_ms + KW_LEASE_MS > lease->asked_ms)
        claim(pattern);
    pattern->used_ms = 0;
}

static bool is_worth_keeping(const struct pattern *pattern)
{
    uint64_t now = kw_now_ms(pattern->lease->split->worker);
    return pattern->listed || pattern->claiming ||
           (!pattern->closing && now < pattern->seen_ms + LINGER_MS);
}

static void prune(struct kw_lease *lease)
{
    struct pattern *pattern, *next;
    LL_FOREACH_SAFE (lease->listed->patterns, pattern, next) {
        if (!is_worth_keeping(pattern)) {
            LL_DELETE(lease->listed->patterns, pattern);
            free(pattern);
        }
    }
}

bool kw_coverage_update(struct kw_lease *lease, struct kw_value fields)
{
    struct pattern *pattern;
    LL_FOREACH (lease->listed->patterns, pattern) {
        if (pattern->listed)
            pattern->seen_ms = kw_now_ms(lease->split->worker);
        pattern->listed = false;
    }
    bool complete = true;
    for (int64_t left = fields.number; left >= 2; left -= 2) {
        struct kw_str field = kw_value_next(&fields.items).text;
        struct kw_str value = kw_value_next(&fields.items).text;
        if (kw_str_starts(field, PREFIX))
            complete &= list(lease, kw_str_skip(field, PREFIX.len), value);
    }
    LL_FOREACH (lease->listed->patterns, pattern)
        if (!pattern->listed)
            miss(pattern);
    prune(lease);
    return complete;
}

bool kw_coverage_has_patterns(const struct kw_lease *lease)
{
    return lease->listed->patterns;
}

bool kw_coverage_matters(const struct kw_lease *lease)
{
    const struct kw_worker *worker = lease->split->worker;
    return lease->listed->patterns || (lease->first_db && lease->first_db->listed->patterns) ||
           worker->config->policy->summary.has_compress ||
           kw_now_ms(worker) < worker->compress->met_until_ms;
}

struct kw_coverage *kw_coverage_new(struct kw_lease *lease)
{
    struct kw_coverage *coverage = malloc(sizeof *coverage);
    if (coverage)
        *coverage = (struct kw_coverage){.lease = lease, .ripe.run = ripen};
    return coverage;
}

void kw_coverage_free(struct kw_coverage *coverage)
{
    if (!coverage)
        return;
    struct pattern *pattern, *next;
    LL_FOREACH_SAFE (coverage->patterns, pattern, next)
        free(pattern);
    kw_task_cancel(&coverage->ripe);
    kw_parked_release(&coverage->ripening);
    free(coverage);
}
