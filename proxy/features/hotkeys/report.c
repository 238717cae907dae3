/* KEYWEIR HOTKEYS, what INFO and EXPLAIN say of heat, and the log lines about it. */
#include "proxy/features/hotkeys/report.h"

#include "proxy/conn/clients/client.h"
#include "proxy/runtime/log.h"
#include "proxy/shared/webhook.h"

#include <math.h>

enum {
    INFO_KEYS = 64,
    SHOWN_SOURCES = 5,
    LOGGED_A_MINUTE = 30
};

static const char *node_name(const struct kw_hot_shared *shared, const struct kw_heat *heat)
{
    return heat->info.node < shared->node_count ? shared->node_names[heat->info.node] : "";
}

static const char *kind_name(const struct kw_heat *heat)
{
    return kw_heat_is_writes(heat) ? "write" : "read";
}

static void describe_senders(struct kw_report *report, const struct kw_senders *senders)
{
    uint32_t ranked[KW_TOP_SIZE] = {0};
    kw_top_rank(&senders->commands, ranked);
    kw_report_list(report, "commands");
    for (uint32_t i = 0; i < KW_MIN(senders->commands.used, SHOWN_SOURCES); i++) {
        kw_report_row(report, NULL);
        kw_report_bytes(report, "command", kw_str_of(senders->command_names[ranked[i]]));
        kw_report_number(report, "share", kw_top_share(&senders->commands, ranked[i]));
        kw_report_close(report);
    }
    kw_report_close(report);
    kw_top_rank(&senders->clients, ranked);
    kw_report_list(report, "clients");
    for (uint32_t i = 0; i < KW_MIN(senders->clients.used, SHOWN_SOURCES); i++) {
        const struct kw_heat_client *client = &senders->client_names[ranked[i]];
        kw_report_row(report, NULL);
        kw_report_bytes(report, "addr", kw_str_of(client->address));
        kw_report_bytes(report, "user", kw_str_of(client->login));
        kw_report_bytes(report, "name", kw_str_of(client->name));
        kw_report_number(report, "share", kw_top_share(&senders->clients, ranked[i]));
        kw_report_close(report);
    }
    kw_report_close(report);
}

static void describe_load(struct kw_report *report, const struct kw_heat *heat)
{
    kw_report_count(report, "qps", (uint64_t)llround(heat->qps));
    kw_report_count(report, "write_qps", (uint64_t)llround(heat->write_qps));
    kw_report_number(report, "share", heat->share);
    kw_report_count(report, "bytes_per_second", (uint64_t)llround(kw_heat_bytes_a_second(heat)));
}

static void describe(struct kw_report *report, const struct kw_hot_shared *shared,
                     const struct kw_heat *heat)
{
    kw_report_key(report, heat->info.name);
    kw_report_count(report, "db", heat->info.db);
    describe_load(report, heat);
    kw_report_text(report, "kind", kind_name(heat));
    kw_report_bytes(report, "node", kw_str_of(node_name(shared, heat)));
    kw_report_bytes(report, "rule", kw_str_of(heat->status.rule));
    kw_report_bytes(report, "owner", kw_str_of(heat->status.owner));
    kw_report_text(report, "action", kw_relief_names[heat->status.relief]);
    kw_report_bytes(report, "reason", kw_str_of(heat->status.reason));
    describe_senders(report, &heat->senders);
}

static void list(struct kw_report *report, const struct kw_hot_shared *shared, bool past,
                 size_t most)
{
    const struct kw_heat *keys[KW_HOT_TABLE_KEYS];
    size_t count = past ? shared->history.count : kw_hot_table_hottest(shared->table, keys);
    for (size_t i = 0; i < KW_MIN(count, most); i++) {
        const struct kw_hot_period *period = past ? &shared->history.periods[count - 1 - i] : NULL;
        kw_report_row(report, NULL);
        describe(report, shared, past ? period->peak : keys[i]);
        if (past) {
            kw_report_count(report, "first_seen", period->first_ms / 1000);
            kw_report_count(report, "last_seen", period->last_ms / 1000);
            kw_report_count(report, "hits", (uint64_t)llround(period->hits));
        } else {
            kw_report_count(report, "hot_ms", shared->table->judged_ms - keys[i]->hot_since_ms);
        }
        kw_report_close(report);
    }
}

void kw_hotkeys_run(struct kw_admin_request *request)
{
    bool past = request->argc && kw_str_is(request->argv[0], "HISTORY");
    size_t most = KW_HOT_TABLE_KEYS;
    if (request->argc > 1U + past)
        return kw_admin_reply(request, KW_STR("-ERR usage: KEYWEIR HOTKEYS [HISTORY] [count]\r\n"));
    if (!kw_admin_count(request, past, &most))
        return;
    struct kw_hot_shared *shared = request->worker->hot->shared;
    KW_SCOPED_REPORT(report);
    kw_report_list(&report, "hotkey");
    uv_mutex_lock(&shared->lock);
    list(&report, shared, past, most);
    uv_mutex_unlock(&shared->lock);
    kw_admin_answer(request, &report);
}

void kw_hotkeys_info(struct kw_report *report, struct kw_worker *worker)
{
    struct kw_hot_shared *shared = worker->hot->shared;
    const struct kw_heat *keys[KW_HOT_TABLE_KEYS];
    uv_mutex_lock(&shared->lock);
    uint32_t count = kw_hot_table_hottest(shared->table, keys);
    kw_report_count(report, "hot_keys", count);
    kw_report_count(report, "keys_flagged", shared->table->flagged_count);
    kw_report_list(report, "hotkey");
    for (uint32_t i = 0; i < KW_MIN(count, INFO_KEYS); i++) {
        KW_SCOPED_REPORT(all);
        describe(&all, shared, keys[i]);
        kw_report_row(report, NULL);
        KW_REPORT_PICK(report, &all, "key", "db", "qps", "share", "action");
        kw_report_row(report, "origin");
        KW_REPORT_PICK(report, &all, "kind", "bytes_per_second", "command", "node", "rule", "owner",
                       "addr", "user", "name", "reason");
        kw_report_close(report);
        kw_report_close(report);
    }
    kw_report_close(report);
    uv_mutex_unlock(&shared->lock);
}

void kw_hotkeys_explain(struct kw_report *report)
{
    struct kw_hot_shared *shared = report->worker->hot->shared;
    uv_mutex_lock(&shared->lock);
    const struct kw_heat *heat =
        kw_hot_table_find(shared->table, kw_key_id(report->client->db, report->key));
    bool hot = heat && heat->hot;
    kw_report_text(report, "hot", hot ? "yes" : "no");
    if (heat) {
        describe_load(report, heat);
        kw_report_text(report, "node", node_name(shared, heat));
    }
    if (hot)
        kw_report_text(report, "hot_kind", kind_name(heat));
    kw_report_text(report, "relief", hot ? kw_relief_names[heat->status.relief] : "none");
    kw_report_text(report, "relief_reason", hot ? heat->status.reason : "the key is not hot");
    uv_mutex_unlock(&shared->lock);
    kw_report_next(report);
}

static void write_news(struct kw_buf *lines, struct kw_worker *worker, const struct kw_heat *heat)
{
    const struct kw_hot_shared *shared = worker->hot->shared;
    const char *client = kw_senders_top_client(&heat->senders)->address;
    kw_buf_add(lines, KW_STR("hot key "));
    kw_buf_add_escaped(lines,
                       (struct kw_str){heat->info.name.ptr, KW_MIN(heat->info.name.len, 200)});
    kw_buf_printf(lines, " in db %u on %s: %.0f commands a second, mostly %ss; top client %s\n",
                  heat->info.db, node_name(shared, heat), heat->qps, kind_name(heat), client);
    json_t *details = json_pack("{sI so}", "qps", (json_int_t)heat->qps, "node",
                                kw_json_bytes(kw_str_of(node_name(shared, heat))));
    struct kw_webhook_key event = {"hot-key",       "Hot key", heat->info.db,
                                   heat->info.name, client,    details};
    kw_webhook_post_key(worker, event, "%.0f commands a second", heat->qps);
}

void kw_hot_news(struct kw_worker *worker, uint32_t begun, struct kw_buf *lines)
{
    struct kw_hot_shared *shared = worker->hot->shared;
    const struct kw_history *history = &shared->history;
    if (shared->table->judged_ms >= shared->logged_ms + 60000) {
        shared->logged_ms = shared->table->judged_ms;
        shared->logged = 0;
    }
    for (; begun && shared->logged < LOGGED_A_MINUTE; begun--, shared->logged++)
        write_news(lines, worker, history->periods[history->count - begun].peak);
}

void kw_hot_log(struct kw_str lines)
{
    while (lines.len) {
        struct kw_str line = kw_str_cut(&lines, '\n');
        kw_log(KW_LOG_WARNING, "%.*s", (int)line.len, line.ptr);
    }
}
