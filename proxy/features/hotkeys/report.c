#include "proxy/features/hotkeys/report.h"

#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/log.h"
#include "proxy/shared/webhook.h"

#include <inttypes.h>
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

static void write_share(struct kw_buf *out, int resp, double share)
{
    kw_write_word(out, "share");
    kw_write_double(out, resp, round(share * 1000) / 1000);
}

/* Opens the array of the heaviest, and returns how many it has. */
static uint32_t write_top(struct kw_buf *out, const char *name, const struct kw_top *top,
                          uint32_t places[KW_TOP_SIZE])
{
    uint32_t count = KW_MIN(top->used, SHOWN_SOURCES);
    kw_top_rank(top, places);
    kw_write_word(out, name);
    kw_write_array(out, count);
    return count;
}

static void write_sources(struct kw_buf *out, int resp, const struct kw_senders *senders)
{
    uint32_t places[KW_TOP_SIZE] = {0};
    for (uint32_t i = 0, count = write_top(out, "commands", &senders->commands, places); i < count;
         i++) {
        kw_write_map(out, resp, 2);
        kw_write_pair_word(out, "command", senders->command_names[places[i]]);
        write_share(out, resp, kw_top_share(&senders->commands, places[i]));
    }
    for (uint32_t i = 0, count = write_top(out, "clients", &senders->clients, places); i < count;
         i++) {
        const struct kw_heat_client *client = &senders->client_names[places[i]];
        kw_write_map(out, resp, 4);
        kw_write_pair_word(out, "addr", client->address);
        kw_write_pair_word(out, "user", client->login);
        kw_write_pair_word(out, "name", client->name);
        write_share(out, resp, kw_top_share(&senders->clients, places[i]));
    }
}

/* Leaves `more` pairs of the map to the caller. */
static void write_heat(struct kw_admin_request *request, const struct kw_heat *heat, size_t more)
{
    struct kw_buf *out = &request->reply;
    kw_write_map(out, request->resp, 14 + more);
    kw_write_pair(out, "key", heat->info.name);
    kw_write_pair_count(out, "db", heat->info.db);
    kw_write_pair_count(out, "qps", (uint64_t)llround(heat->qps));
    kw_write_pair_count(out, "write_qps", (uint64_t)llround(heat->write_qps));
    write_share(out, request->resp, heat->share);
    kw_write_pair_count(out, "bytes_per_second", (uint64_t)llround(kw_heat_bytes_a_second(heat)));
    kw_write_pair_word(out, "kind", kind_name(heat));
    kw_write_pair_word(out, "node", node_name(request->worker->hot->shared, heat));
    kw_write_pair_word(out, "rule", heat->status.rule);
    kw_write_pair_word(out, "owner", heat->status.owner);
    kw_write_pair_word(out, "action", kw_relief_names[heat->status.relief]);
    kw_write_pair_word(out, "reason", heat->status.reason);
    write_sources(out, request->resp, &heat->senders);
}

static void write_present(struct kw_admin_request *request, const struct kw_hot_table *table,
                          size_t most)
{
    const struct kw_heat *keys[KW_HOT_TABLE_KEYS];
    size_t count = kw_hot_table_hottest(table, keys);
    kw_write_array(&request->reply, count = KW_MIN(count, most));
    for (size_t i = 0; i < count; i++) {
        write_heat(request, keys[i], 1);
        kw_write_pair_count(&request->reply, "hot_ms", table->judged_ms - keys[i]->hot_since_ms);
    }
}

static void write_past(struct kw_admin_request *request, const struct kw_history *history,
                       size_t most)
{
    size_t count = KW_MIN(history->count, most);
    kw_write_array(&request->reply, count);
    for (size_t i = 1; i <= count; i++) {
        const struct kw_hot_period *period = &history->periods[history->count - i];
        write_heat(request, period->peak, 3);
        kw_write_pair_count(&request->reply, "first_seen", period->first_ms / 1000);
        kw_write_pair_count(&request->reply, "last_seen", period->last_ms / 1000);
        kw_write_pair_count(&request->reply, "hits", (uint64_t)llround(period->hits));
    }
}

void kw_hotkeys_run(struct kw_admin_request *request)
{
    bool past = request->argc && kw_str_is(request->argv[0], "HISTORY");
    size_t most = KW_HOT_TABLE_KEYS;
    if (request->argc > 1U + past) {
        kw_write_error(&request->reply, "ERR usage: KEYWEIR HOTKEYS [HISTORY] [count]");
        kw_admin_finish(request);
        return;
    }
    if (!kw_admin_count(request, past, &most))
        return;
    struct kw_hot_shared *shared = request->worker->hot->shared;
    uv_mutex_lock(&shared->lock);
    if (past)
        write_past(request, &shared->history, most);
    else
        write_present(request, shared->table, most);
    uv_mutex_unlock(&shared->lock);
    kw_admin_finish(request);
}

/* A key's second INFO line: who sends what, and whose key it is. */
static void add_origin(struct kw_buf *out, const struct kw_hot_shared *shared,
                       const struct kw_heat *heat)
{
    const struct kw_senders *senders = &heat->senders;
    uint32_t commands[KW_TOP_SIZE] = {0};
    kw_top_rank(&senders->commands, commands);
    const struct kw_heat_client *client = kw_senders_top_client(senders);
    kw_buf_printf(out, "kind=%s,bytes_per_second=%.0f", kind_name(heat),
                  kw_heat_bytes_a_second(heat));
    kw_buf_add_field(out, ",command",
                     kw_str_of(senders->commands.used ? senders->command_names[commands[0]] : ""));
    kw_buf_add_field(out, ",node", kw_str_of(node_name(shared, heat)));
    kw_buf_add_field(out, ",rule", kw_str_of(heat->status.rule));
    kw_buf_add_field(out, ",owner", kw_str_of(heat->status.owner));
    kw_buf_add_field(out, ",addr", kw_str_of(client->address));
    kw_buf_add_field(out, ",user", kw_str_of(client->login));
    kw_buf_add_field(out, ",name", kw_str_of(client->name));
    kw_buf_add_field(out, ",reason", kw_str_of(heat->status.reason));
    kw_buf_add(out, KW_STR("\r\n"));
}

void kw_hotkeys_info(struct kw_report *report)
{
    struct kw_hot_shared *shared = report->worker->hot->shared;
    const struct kw_heat *keys[KW_HOT_TABLE_KEYS];
    uv_mutex_lock(&shared->lock);
    uint32_t count = kw_hot_table_hottest(shared->table, keys);
    kw_report_line(report, "hot_keys:%u", count);
    kw_report_line(report, "keys_flagged:%" PRIu64, shared->table->flagged_count);
    for (uint32_t i = 0; i < KW_MIN(count, INFO_KEYS); i++) {
        const struct kw_heat *heat = keys[i];
        kw_buf_printf(&report->text, "hotkey%u:key=", i);
        kw_buf_add_escaped(&report->text, heat->info.name);
        kw_report_line(report, ",db=%u,qps=%.0f,share=%.2f,action=%s", heat->info.db, heat->qps,
                       heat->share, kw_relief_names[heat->status.relief]);
        kw_buf_printf(&report->text, "origin%u:", i);
        add_origin(&report->text, shared, heat);
    }
    uv_mutex_unlock(&shared->lock);
    kw_report_next(report);
}

static void explain_heat(struct kw_report *report, const struct kw_hot_shared *shared,
                         const struct kw_heat *heat)
{
    kw_report_line(report, "qps:%.0f", heat->qps);
    kw_report_line(report, "write_qps:%.0f", heat->write_qps);
    kw_report_line(report, "share:%.2f", heat->share);
    kw_report_line(report, "bytes_per_second:%.0f", kw_heat_bytes_a_second(heat));
    kw_report_line(report, "node:%s", node_name(shared, heat));
    if (!heat->hot)
        return;
    kw_report_line(report, "hot_kind:%s", kind_name(heat));
    kw_report_line(report, "relief:%s", kw_relief_names[heat->status.relief]);
    kw_report_line(report, "relief_reason:%s", heat->status.reason);
}

void kw_hotkeys_explain(struct kw_report *report)
{
    struct kw_hot_shared *shared = report->worker->hot->shared;
    uv_mutex_lock(&shared->lock);
    const struct kw_heat *heat =
        kw_hot_table_find(shared->table, kw_key_id(report->client->db, report->key));
    kw_report_line(report, "hot:%s", heat && heat->hot ? "yes" : "no");
    if (heat)
        explain_heat(report, shared, heat);
    if (!heat || !heat->hot) {
        kw_report_line(report, "relief:none");
        kw_report_line(report, "relief_reason:the key is not hot");
    }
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
