#include "proxy/split/explain.h"

#include "proxy/split/background/inspection.h"
#include "proxy/split/lease.h"

#include <inttypes.h>

struct explanation {
    struct kw_waiter waiter;
    struct kw_report *report;
};

static void write_why_plain(struct kw_buf *out, const struct kw_report *report,
                            const struct kw_inspection *key)
{
    const struct kw_client *client = report->client;
    const struct kw_rule *rule = kw_client_rule(client, report->key);
    const struct kw_lease *lease = kw_lease_find(report->worker->split, client->db);
    if (rule->buckets == KW_BUCKETS_OFF)
        kw_buf_printf(out, "no rule or operator asks for it");
    else if (kw_inspection_obstacle(key, report->worker, client->db, report->key, false, out))
        return;
    else if (lease && lease->own_login_denied)
        kw_buf_printf(out, "the proxy's own login may not use the registry");
    else if (rule->buckets == KW_BUCKETS_AUTO && key->count < rule->max_elements.value)
        kw_buf_printf(out, "it is below max-elements");
    else
        kw_buf_printf(out, "it has yet to be met");
}

static void write_layout(struct kw_report *report, const struct kw_inspection *key)
{
    const struct kw_marker *marker = &key->marker;
    if (key->split) {
        kw_report_line(report, "layout:%s", kw_marker_is_moving(marker) ? "moving" : "split");
        kw_report_line(report, "layout_type:%s", kw_key_type_name(marker->type));
        kw_report_line(report, "layout_buckets:%u", marker->layout.buckets);
        kw_report_line(report, "layout_elements:%" PRIu64, marker->count);
        if (kw_marker_is_moving(marker))
            kw_report_line(report, "layout_old_buckets:%u", marker->old.buckets);
        return;
    }
    KW_SCOPED_BUF(why);
    write_why_plain(&why, report, key);
    kw_report_line(report, "layout:%s", kw_str_is(key->type_name, "none") ? "none" : "plain");
    kw_report_line(report, "not_split_because:%.*s", (int)kw_buf_len(&why), kw_buf_str(&why).ptr);
}

static void inspected(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_report *report = KW_CONTAINER(waiter, struct explanation, waiter)->report;
    free(waiter);
    struct kw_inspection key = kw_inspection_of(reply);
    if (kw_reply_has_code(reply, "CROSSSLOT"))
        kw_report_line(report, "layout:plain\r\nnot_split_because:" KW_UNFIT_NAME);
    else if (key.fault.len)
        kw_report_line(report, "layout:unknown\r\nlayout_error:%.*s", (int)key.fault.len,
                       key.fault.ptr);
    else
        write_layout(report, &key);
    kw_report_next(report);
}

void kw_split_explain(struct kw_report *report)
{
    struct explanation *explanation = malloc(sizeof *explanation);
    if (!explanation)
        return kw_report_next(report);
    *explanation = (struct explanation){{inspected}, report};
    KW_SCOPED_BUF(command);
    kw_inspection_write(&command, report->client->db, report->key);
    kw_split_send(kw_lane_get(report->client->lane->login, report->client->db, 2), report->key,
                  &command, &explanation->waiter);
}
