/* Asks Redis about a key's layout, and what keeps it from being split, for KEYWEIR EXPLAIN. */
#include "proxy/features/storage/split/explain.h"

#include "conf/text.h"
#include "policy/layout/sizing.h"
#include "proxy/features/storage/split/jobs/inspection.h"
#include "proxy/features/storage/split/state.h"

#include <inttypes.h>

struct explanation {
    struct kw_waiter waiter;
    struct kw_report *report;
    struct kw_buf inspected; /* the reply */
    struct kw_exposure exposure;
};

static void write_why_plain(struct kw_buf *out, struct explanation *explanation,
                            const struct kw_inspection *key)
{
    const struct kw_report *report = explanation->report;
    const struct kw_client *client = report->client;
    const struct kw_rule *rule = kw_client_rule(client, report->key);
    const struct kw_lease *lease = kw_lease_find(report->worker, client->db);
    bool denied = lease && lease->own_login_denied;
    if (kw_exposure_forbids(&explanation->exposure, denied || rule->buckets == KW_BUCKETS_OFF))
        kw_buf_add(out, kw_buf_str(&explanation->exposure.why));
    else if (rule->buckets == KW_BUCKETS_OFF)
        kw_buf_printf(out, "no rule or operator asks for it");
    else if (kw_inspection_obstacle(key, report->worker, client->db, report->key, false, out))
        return;
    else if (denied)
        kw_buf_printf(out, "the proxy's own login may not use the registry");
    else if (!kw_inspection_is_big(key, rule))
        kw_buf_printf(out, rule->buckets == KW_BUCKETS_AUTO ? "it is below max-elements"
                                                            : "it is small, and costs less plain");
    else
        kw_buf_printf(out, "it has yet to be met");
}

static void write_split(struct kw_report *report, const struct kw_marker *marker)
{
    kw_report_text(report, "layout", kw_marker_is_moving(marker) ? "moving" : "split");
    kw_report_text(report, "layout_type", kw_key_type_name(marker->type));
    kw_report_count(report, "layout_buckets", marker->layout.buckets);
    kw_report_count(report, "layout_elements", marker->count);
    if (kw_marker_is_moving(marker))
        kw_report_count(report, "layout_old_buckets", marker->old.buckets);
    if (marker->lost)
        kw_report_textf(report, "layout_damaged",
                        "%" PRIu64 " elements are lost; see keyweir repair", marker->lost);
}

static void conclude(struct explanation *explanation, const struct kw_inspection *key)
{
    struct kw_report *report = explanation->report;
    KW_SCOPED_BUF(why);
    if (kw_reply_has_code(kw_buf_str(&explanation->inspected), "CROSSSLOT")) {
        kw_report_text(report, "layout", "plain");
        kw_report_text(report, "not_split_because", KW_UNFIT_NAME);
    } else if (key->fault.len) {
        kw_report_text(report, "layout", "unknown");
        kw_report_textf(report, "layout_error", "%.*s", (int)key->fault.len, key->fault.ptr);
    } else if (key->emptied.len) {
        kw_report_text(report, "layout", "split");
        kw_report_text(report, "layout_damaged", KW_EMPTIED);
    } else if (key->split) {
        write_split(report, &key->marker);
        if (kw_exposure_forbids(&explanation->exposure, true))
            kw_report_textf(report, "layout_warning", "%s; run keyweir merge on it",
                            kw_text_of(&explanation->exposure.why));
    } else {
        write_why_plain(&why, explanation, key);
        kw_report_text(report, "layout", kw_str_is(key->type_name, "none") ? "none" : "plain");
        kw_report_text(report, "not_split_because", kw_text_of(&why));
    }
    kw_exposure_free(&explanation->exposure);
    kw_buf_free(&explanation->inspected);
    kw_report_next(report);
}

static void take_exposure(struct kw_waiter *waiter, struct kw_str replies)
{
    struct explanation *explanation = KW_CONTAINER(waiter, struct explanation, waiter);
    const struct kw_report *report = explanation->report;
    struct kw_inspection key = kw_inspection_of(kw_written(&explanation->inspected));
    KW_SCOPED_BUF(commands);
    uint32_t count =
        key.can_split ? kw_exposure_step(&explanation->exposure, replies, &commands) : 0;
    if (!count)
        return conclude(explanation, &key);
    waiter->done = take_exposure;
    kw_ask(kw_pool_of_proxy(report->worker, report->client->db, 2), report->key, &commands, count,
           waiter);
}

static void inspected(struct kw_waiter *waiter, struct kw_str reply)
{
    struct explanation *explanation = KW_CONTAINER(waiter, struct explanation, waiter);
    const struct kw_report *report = explanation->report;
    struct kw_inspection key = kw_inspection_of(reply);
    uint32_t buckets = key.split
                           ? key.marker.layout.buckets
                           : kw_rule_fixed_buckets(kw_client_rule(report->client, report->key));
    if (!buckets)
        buckets = kw_size_choose(key.count, key.element_size, 0).buckets;
    kw_buf_add(&explanation->inspected, reply);
    kw_exposure_start(&explanation->exposure, report->key, KW_STR("0123456789abcdef"), buckets,
                      kw_str_is(key.type_name, "hash"));
    take_exposure(waiter, KW_STR(""));
}

void kw_split_explain(struct kw_report *report)
{
    struct explanation *explanation = kw_arena_alloc(&report->arena, sizeof *explanation);
    if (!explanation)
        return kw_report_next(report);
    *explanation = (struct explanation){{inspected}, .report = report};
    KW_SCOPED_BUF(command);
    kw_inspection_write(&command, report->client->db, report->key);
    kw_ask(kw_pool_get(report->client->pool->login, report->client->db, 2), report->key, &command,
           1, &explanation->waiter);
}
