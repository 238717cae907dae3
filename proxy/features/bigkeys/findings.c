#include "proxy/features/bigkeys/findings.h"

#include "conf/json.h"
#include "conf/text.h"
#include "policy/compress/pattern.h"

#include <math.h>

enum {
    MOST_FINDINGS = 50000,
    FORECAST_DAYS = 30
};

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int by_name(const void *first, const void *second)
{
    const struct kw_scanned_key *a = first, *b = second;
    if (a->db != b->db)
        return COMPARE(a->db, b->db);
    int order = memcmp(a->key.ptr, b->key.ptr, KW_MIN(a->key.len, b->key.len));
    return order ? order : COMPARE(a->key.len, b->key.len);
}

static int by_weight(const void *first, const void *second)
{
    const struct kw_scanned_key *a = first, *b = second;
    if (a->offends != b->offends)
        return COMPARE(b->offends, a->offends);
    return a->size.bytes != b->size.bytes ? COMPARE(b->size.bytes, a->size.bytes) : by_name(a, b);
}

void kw_findings_settle(struct kw_findings *findings)
{
    struct kw_scanned_key *items = findings->items;
    if (!items)
        return;
    qsort(items, findings->count, sizeof *items, by_name);
    size_t kept = 0;
    for (size_t i = 0; i < findings->count; i++) {
        if (kept && !by_name(&items[kept - 1], &items[i]))
            free((char *)items[i].key.ptr);
        else
            items[kept++] = items[i];
    }
    qsort(items, kept, sizeof *items, by_weight);
    for (; kept > MOST_FINDINGS; kept--) {
        findings->omitted += items[kept - 1].offends;
        free((char *)items[kept - 1].key.ptr);
    }
    findings->count = kept;
}

static struct kw_breach breach_of(const struct kw_scanned_key *finding, uint64_t scale)
{
    struct kw_breach breach = {0};
    struct kw_size size = {finding->size.length * scale, finding->size.bytes * scale};
    kw_judge_size(finding->rule, finding->type, size, 0, &breach);
    if (!breach.mode)
        kw_breach_check(&breach, finding->rule, KW_LIMIT_max_item, finding->largest_item, 0);
    return breach;
}

void kw_findings_offer(struct kw_findings *findings, struct kw_scanned_key finding, bool near)
{
    finding.offends = breach_of(&finding, 1).mode;
    if (!finding.offends && !(near && breach_of(&finding, 2).mode))
        return;
    if (findings->count == 2 * MOST_FINDINGS)
        kw_findings_settle(findings);
    if (!findings->items) /* only the pages that are used take memory */
        findings->items = reallocarray(NULL, 2 * MOST_FINDINGS, sizeof *findings->items);
    char *key = findings->items ? malloc(finding.key.len + 1) : NULL;
    findings->failed |= !key;
    if (key) {
        finding.key.ptr = memcpy(key, finding.key.ptr, finding.key.len);
        findings->items[findings->count++] = finding;
    }
}

void kw_findings_free(struct kw_findings *findings)
{
    for (size_t i = 0; i < findings->count; i++)
        free((char *)findings->items[i].key.ptr);
    free(findings->items);
}

/* Sets "cure", a word for what to do about the key, and "advice", which says how. */
static void set_advice(json_t *object, const struct kw_scanned_key *finding, enum kw_limit_id limit)
{
    const char *
        remedy = "trim",
       *advice =
           finding->type == KW_TYPE_LIST
               ? "keyweir trim with --keep and --oldest; or trim-length and trim-oldest in its rule"
           : finding->type == KW_TYPE_ZSET
               ? "keyweir trim with --keep, --below, or --older-than and --unit; or a rule that "
                 "trims"
               : "keyweir trim with --keep, --below or --older-than; or a rule that trims";
    if (limit == KW_LIMIT_max_item) {
        remedy = "rewrite";
        advice = "store its large items under keys of their own, or raise max-item in its rule";
    } else if (finding->buckets) {
        remedy = "none";
        advice = "it is split already";
    } else if (finding->type == KW_TYPE_HASH || finding->type == KW_TYPE_SET) {
        remedy = "split";
        advice = finding->rule->buckets ? "its rule splits it at its next write or scheduled scan"
                                        : "keyweir split; or buckets = auto in its rule";
    } else if (finding->type == KW_TYPE_STRING && finding->rule->compress == KW_UNLIMITED) {
        remedy = "compress";
        advice = "compress in its rule, which acts on the next SET; or keyweir delete";
    } else if (finding->type == KW_TYPE_STRING) {
        remedy = "rewrite";
        advice = "SET it again to compress it; failing that, store it in parts";
    } else if (finding->type != KW_TYPE_LIST && finding->type != KW_TYPE_ZSET &&
               finding->type != KW_TYPE_STREAM) {
        remedy = "delete";
        advice = "store it in parts, or keyweir delete";
    }
    json_object_set_new(object, "cure", json_string(remedy));
    json_object_set_new(object, "advice", json_string(advice));
}

static json_t *json_size(json_int_t elements, json_int_t bytes)
{
    return json_pack("{sI sI}", "elements", elements, "bytes", bytes);
}

static int64_t elements_of(const struct kw_scanned_key *finding)
{
    return finding->type == KW_TYPE_STRING ? 1 : (int64_t)finding->size.length;
}

/* The first limit that the key has yet to pass and will; or NULL. */
static json_t *json_passing(const struct kw_scanned_key *finding, struct kw_trend trend,
                            int64_t now_ms)
{
    enum kw_limit_id limit =
        finding->type == KW_TYPE_STRING ? KW_LIMIT_max_value : KW_LIMIT_max_bytes;
    int64_t when = kw_time_of_passing(now_ms, (int64_t)finding->size.bytes, trend.bytes_a_day,
                                      kw_rule_limit(finding->rule, limit)->value);
    int64_t by_count = kw_time_of_passing(now_ms, elements_of(finding), trend.elements_a_day,
                                          finding->rule->max_elements.value);
    if (by_count && (!when || by_count < when)) {
        limit = KW_LIMIT_max_elements;
        when = by_count;
    }
    return when ? json_pack("{ss so}", "limit", kw_limit_name(limit), "on", kw_json_time(when))
                : NULL;
}

static void set_forecast(json_t *object, const struct kw_scanned_key *finding,
                         struct kw_size_history *sizes, int64_t now_ms)
{
    struct kw_reading now = {now_ms, elements_of(finding), (int64_t)finding->size.bytes};
    struct kw_trend trend =
        kw_size_history_note(sizes, finding->db, finding->key, now, finding->offends);
    if (trend.first_seen) {
        json_object_set_new(object, "first_seen", kw_json_time(trend.first_seen));
        json_object_set_new(object, "new", json_boolean(trend.first_seen == now_ms));
    }
    if (!trend.known)
        return;
    json_object_set_new(object, "growth_per_day",
                        json_size(llround(trend.elements_a_day), llround(trend.bytes_a_day)));
    json_object_set_new(object, "in_30_days",
                        json_size(kw_size_after(now.elements, trend.elements_a_day, FORECAST_DAYS),
                                  kw_size_after(now.bytes, trend.bytes_a_day, FORECAST_DAYS)));
    json_object_set_new(object, "passes", json_passing(finding, trend, now_ms));
}

static json_t *json_finding(const struct kw_scanned_key *finding)
{
    const struct kw_rule *rule = finding->rule;
    KW_SCOPED_BUF(key);
    kw_text_escape(&key, finding->key);
    json_t *object = json_pack(
        "{ss sI ss sI sI so so ss so}", "key", kw_text_of(&key), "db", (json_int_t)finding->db,
        "type", finding->type ? kw_key_type_name(finding->type) : "other", "elements",
        (json_int_t)elements_of(finding), "bytes", (json_int_t)finding->size.bytes, "ttl_ms",
        finding->ttl_ms < 0 ? json_null() : json_integer(finding->ttl_ms), "node",
        kw_json_bytes(kw_str_of(finding->node)), "rule", rule->name, "owner",
        rule->owner ? kw_json_bytes(kw_str_of(rule->owner)) : json_null());
    if (finding->buckets)
        json_object_set_new(object, "buckets", json_integer(finding->buckets));
    if (finding->largest_item)
        json_object_set_new(object, "largest_item",
                            json_integer((json_int_t)finding->largest_item));
    if (finding->offends) {
        struct kw_breach breach = breach_of(finding, 1);
        json_object_set_new(object, "limit", json_string(kw_limit_name(breach.limit)));
        json_object_set_new(object, "allowed", json_integer((json_int_t)breach.allowed));
        set_advice(object, finding, breach.limit);
    }
    return object;
}

static void add_to(json_t *group, const char *name, json_int_t number)
{
    json_t *sum = json_object_get(group, name);
    json_integer_set(sum, json_integer_value(sum) + number);
}

static int by_bytes(const void *first, const void *second)
{
    return COMPARE(json_integer_value(json_object_get(*(json_t *const *)second, "bytes")),
                   json_integer_value(json_object_get(*(json_t *const *)first, "bytes")));
}

/* A group takes its rule, owner and remedy from its largest key. */
static void join_group(json_t **group, const struct kw_buf *glob, json_t *offender)
{
    if (!*group)
        *group = json_pack(
            "{so si si si sO sO sO sO}", "pattern", kw_json_bytes(kw_buf_str(glob)), "keys", 0,
            "elements", 0, "bytes", 0, "type", json_object_get(offender, "type"), "rule",
            json_object_get(offender, "rule"), "owner", json_object_get(offender, "owner"), "cure",
            json_object_get(offender, "cure"));
    add_to(*group, "keys", 1);
    add_to(*group, "elements", json_integer_value(json_object_get(offender, "elements")));
    add_to(*group, "bytes", json_integer_value(json_object_get(offender, "bytes")));
    json_object_set(offender, "pattern", json_object_get(*group, "pattern"));
}

static json_t *json_patterns(const struct kw_findings *findings, json_t *offenders)
{
    size_t count = json_array_size(offenders);
    struct kw_str *keys = calloc(count + 1, sizeof *keys);
    json_t **groups = calloc(count + 1, sizeof *groups);
    struct kw_patterns patterns = {0};
    for (size_t i = 0; keys && i < KW_MIN(count, findings->count); i++)
        keys[i] = findings->items[i].key;
    json_t *list =
        keys && groups && kw_patterns_group(&patterns, keys, count) ? json_array() : NULL;
    for (size_t i = 0; list && i < count; i++)
        join_group(&groups[patterns.of[i]], &patterns.globs[patterns.of[i]],
                   json_array_get(offenders, i));
    if (list)
        qsort(groups, patterns.count, sizeof *groups, by_bytes);
    for (size_t i = 0; list && i < patterns.count; i++)
        json_array_append_new(list, groups[i]);
    kw_patterns_free(&patterns);
    free(groups);
    free(keys);
    return list;
}

bool kw_findings_report(const struct kw_findings *findings, struct kw_size_history *sizes,
                        int64_t now_ms, json_t *report)
{
    json_t *offenders = json_array(), *approaching = json_array();
    int failed = findings->failed;
    for (size_t i = 0; i < findings->count; i++) {
        const struct kw_scanned_key *each = &findings->items[i];
        json_t *object = json_finding(each);
        if (sizes)
            set_forecast(object, each, sizes, now_ms);
        if (each->offends || json_object_get(object, "passes"))
            failed |= json_array_append(each->offends ? offenders : approaching, object);
        json_decref(object);
    }
    failed |= json_object_set_new(report, "patterns", json_patterns(findings, offenders));
    failed |= json_object_set_new(report, "offenders", offenders);
    failed |= json_object_set_new(report, "approaching", approaching);
    return !failed;
}
