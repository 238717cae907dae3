#include "proxy/cure/compress/coverage.h"

#include "policy/cure/pattern.h"
#include "policy/cure/scripts.h"
#include "policy/rules/glob.h"
#include "proxy/core/log.h"
#include "proxy/cure/compress/catalog.h"

#include <stdatomic.h>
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
    bool listed, catalogued, closing, claiming;
    uint64_t seen_ms; /* when it was added, or last known to be in Redis */
    uint64_t claimed_ms;
    uint64_t ripe_ms; /* when every proxy will know of it; 0 if that is not known */
    uint64_t used_ms; /* when an envelope last went in or out */
    struct kw_waiter claimed;
    struct pattern *next;
    char bytes[];
};

struct kw_coverage {
    struct pattern *patterns;
    struct kw_parked ripening;
    struct kw_task ripe;
    uint64_t claim_after_ms;
};

static atomic_bool was_seen;

static struct pattern *match(const struct kw_coverage *coverage, struct kw_str key)
{
    struct pattern *best = NULL;
    for (struct pattern *each = coverage ? coverage->patterns : NULL; each; each = each->next)
        if ((!best || (each->ripe_ms && !best->ripe_ms)) && kw_glob_match(each->glob, key))
            best = each;
    return best && !kw_name_is_hidden(key) ? best : NULL;
}

bool kw_coverage_has(const struct kw_coverage *coverage, struct kw_str key)
{
    return match(coverage, key);
}

bool kw_coverage_reached_by(const struct kw_coverage *coverage, struct kw_str sort_pattern)
{
    struct kw_str after = sort_pattern, before = kw_str_cut(&after, '*');
    const char *arrow = after.len ? memmem(after.ptr, after.len, "->", 2) : NULL;
    if (before.len == sort_pattern.len || (arrow && arrow + 2 < after.ptr + after.len))
        return false;
    for (const struct pattern *each = coverage->patterns; each; each = each->next) {
        struct kw_str glob = each->glob;
        size_t same = 0;
        int byte = 0;
        while (glob.len && same < before.len &&
               (byte = kw_glob_take(&glob)) == (unsigned char)before.ptr[same])
            same++;
        if (byte < 0 || same == before.len)
            return true;
    }
    return false;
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
        lease->coverage->claim_after_ms = now + REFUSED_RETRY_MS;
        if (kw_memo_once(lease->split, KW_MEMO_LEFT_ALONE, lease->db, pattern->field, LINGER_MS))
            kw_log(KW_LOG_WARNING, "values in db %u are not being compressed: %.*s", lease->db,
                   (int)result.text.len, result.text.ptr);
    }
    kw_parked_release(&lease->coverage->ripening);
}

static void claim(struct pattern *pattern)
{
    struct kw_lease *lease = pattern->lease;
    struct kw_worker *worker = lease->split->worker;
    if (pattern->claiming || worker->stopping ||
        kw_now_ms(worker) < lease->coverage->claim_after_ms)
        return;
    pattern->claiming = true;
    if (!pattern->catalogued)
        kw_catalog_add(lease, pattern->glob);
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_cover, 1, 2);
    kw_write_bulk(&command, KW_REGISTRY);
    kw_write_bulk(&command, pattern->field);
    kw_split_write_random(lease->split, &command);
    kw_split_send(kw_lane_of_proxy(worker, lease->db, 2), KW_REGISTRY, &command, &pattern->claimed);
}

/* NULL if memory has run out. */
static struct pattern *find_or_add(struct kw_lease *lease, struct kw_str glob)
{
    if (!lease->coverage && !(lease->coverage = calloc(1, sizeof *lease->coverage)))
        return NULL;
    lease->coverage->ripe.run = ripen;
    struct pattern *pattern;
    LL_FOREACH (lease->coverage->patterns, pattern)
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
    was_seen = true;
    LL_APPEND(lease->coverage->patterns, pattern);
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

bool kw_coverage_ready(struct kw_client *client, struct kw_str key)
{
    struct kw_worker *worker = client->worker;
    struct kw_lease *lease = kw_lease_find(worker->split, client->db);
    if (!lease || kw_name_is_hidden(key))
        return true;
    struct pattern *pattern = match(lease->coverage, key);
    if (!pattern && !(pattern = find_or_add(lease, glob_of_rule(client, key))))
        return true;
    if (!pattern->ripe_ms)
        claim(pattern);
    uint64_t now = kw_now_ms(worker);
    if (worker->stopping || (!pattern->claiming && pattern->ripe_ms <= now))
        return true;
    kw_client_park(client, &lease->coverage->ripening);
    if (!pattern->claiming && !lease->coverage->ripe.queue)
        kw_task_after(worker, &lease->coverage->ripe, 1000 * (pattern->ripe_ms - now + 1));
    return false;
}

bool kw_coverage_allows(struct kw_client *client, struct kw_str key)
{
    struct pattern *pattern = match(kw_coverage_of(client), key);
    uint64_t now = kw_now_ms(client->worker);
    if (!pattern || !pattern->ripe_ms || now < pattern->ripe_ms || now >= pattern->lease->until_ms)
        return false;
    pattern->used_ms = pattern->lease->used_ms = now;
    return true;
}

static struct pattern *pattern_for(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    struct kw_lease *lease = kw_lease_find(worker->split, db);
    struct pattern *pattern = lease ? match(lease->coverage, key) : NULL;
    if (pattern || !lease)
        return pattern;
    KW_SCOPED_BUF(glob);
    kw_pattern_add(&glob, key);
    return glob.failed ? NULL : find_or_add(lease, kw_buf_str(&glob));
}

void kw_coverage_confirm(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    struct pattern *pattern = pattern_for(worker, db, key);
    if (pattern && !pattern->listed && !pattern->ripe_ms)
        claim(pattern);
}

void kw_coverage_ask(struct kw_worker *worker, uint32_t db, struct kw_str key,
                     struct kw_waiter *waiter)
{
    const struct pattern *pattern = pattern_for(worker, db, key);
    KW_SCOPED_BUF(command);
    KW_WRITE_COMMAND(&command, KW_STR("HEXISTS"), KW_REGISTRY, pattern ? pattern->field : PREFIX);
    kw_split_send(kw_lane_of_proxy(worker, db, 2), KW_REGISTRY, &command, waiter);
}

void kw_coverage_restore(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    struct pattern *pattern = pattern_for(worker, db, key);
    if (pattern) {
        pattern->ripe_ms = 0;
        claim(pattern);
    }
}

bool kw_coverage_was_seen(void)
{
    return was_seen;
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
    return pattern->listed || pattern->catalogued || pattern->claiming ||
           (!pattern->closing && now < pattern->seen_ms + LINGER_MS);
}

static struct pattern *patterns_of(const struct kw_lease *lease)
{
    return lease->coverage ? lease->coverage->patterns : NULL;
}

static void prune(struct kw_lease *lease)
{
    struct pattern *pattern, *next;
    LL_FOREACH_SAFE (patterns_of(lease), pattern, next) {
        if (!is_worth_keeping(pattern)) {
            LL_DELETE(lease->coverage->patterns, pattern);
            free(pattern);
        }
    }
    if (!patterns_of(lease))
        kw_coverage_free(lease);
}

bool kw_coverage_update(struct kw_lease *lease, struct kw_value fields)
{
    struct pattern *pattern;
    LL_FOREACH (patterns_of(lease), pattern) {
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
    LL_FOREACH (patterns_of(lease), pattern)
        if (!pattern->listed)
            miss(pattern);
    prune(lease);
    return complete;
}

void kw_coverage_take_catalog(struct kw_lease *lease, struct kw_str globs)
{
    uint64_t now = kw_now_ms(lease->split->worker);
    struct pattern *pattern;
    LL_FOREACH (patterns_of(lease), pattern) {
        if (pattern->catalogued)
            pattern->seen_ms = now;
        pattern->catalogued = false;
    }
    while (globs.len)
        if ((pattern = find_or_add(lease, kw_value_next(&globs).text)))
            pattern->catalogued = true;
    prune(lease);
}

void kw_coverage_mend_catalog(struct kw_lease *lease)
{
    struct pattern *pattern;
    LL_FOREACH (patterns_of(lease), pattern)
        if (pattern->since && !pattern->catalogued && kw_catalog_is_read(lease->split->worker))
            kw_catalog_add(lease, pattern->glob);
}

void kw_coverage_free(struct kw_lease *lease)
{
    struct kw_coverage *coverage = lease->coverage;
    if (!coverage)
        return;
    struct pattern *pattern, *next;
    LL_FOREACH_SAFE (coverage->patterns, pattern, next)
        free(pattern);
    kw_task_cancel(&coverage->ripe);
    kw_parked_release(&coverage->ripening);
    free(coverage);
    lease->coverage = NULL;
}
