/* The core's own admin commands and INFO sections. */
#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/conn/links/backend.h"
#include "proxy/pipeline/feature.h"
#include "proxy/runtime/server.h"

#include <unistd.h>

static void send_info(void *context, struct kw_str text)
{
    struct kw_admin_request *request = context;
    kw_write_text(&request->reply, request->resp, text);
    request->reply.failed |= !text.ptr;
    kw_admin_finish(request);
}

static void run_info(struct kw_admin_request *request)
{
    kw_report_info(request->worker, request->argv, request->argc, send_info, request);
}

static void send_explanation(void *context, struct kw_str text)
{
    struct kw_admin_request *request = context;
    size_t lines = 0;
    for (size_t i = 0; i < text.len; i++)
        lines += text.ptr[i] == '\n';
    kw_write_map(&request->reply, request->resp, lines + 1);
    kw_write_word(&request->reply, "key");
    kw_write_bulk(&request->reply, request->argv[0]);
    request->reply.failed |= !text.ptr;
    while (lines--) {
        struct kw_str line = kw_str_cut(&text, '\n');
        line = kw_str_cut(&line, '\r');
        kw_write_bulk(&request->reply, kw_str_cut(&line, ':'));
        kw_write_bulk(&request->reply, line);
    }
    kw_admin_finish(request);
}

static void run_explain(struct kw_admin_request *request)
{
    kw_report_explain(request->client, request->argv[0], send_explanation, request);
}

static void run_help(struct kw_admin_request *request)
{
    KW_SCOPED_BUF(lines);
    size_t count = 1;
    kw_buf_add(&lines, KW_STR("+KEYWEIR <subcommand> [<arg> ...]. Subcommands are:\r\n"));
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++) {
        for (const struct kw_admin_command *row = (*feature)->commands; row && row->name; row++) {
            kw_buf_printf(&lines, "+%s%s%s\r\n+    %s\r\n", row->name, *row->usage ? " " : "",
                          row->usage, row->help);
            count += 2;
        }
    }
    kw_write_array(&request->reply, count);
    kw_buf_add(&request->reply, kw_buf_str(&lines));
    request->reply.failed |= lines.failed;
    kw_admin_finish(request);
}

static void write_server(struct kw_report *report)
{
    const struct kw_worker *worker = report->worker;
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    kw_report_line(report, "keyweir_version:" KW_VERSION);
    kw_report_line(report, "keyweir_process_id:%d", getpid());
    kw_report_line(report, "keyweir_uptime_in_seconds:%llu",
                   (unsigned long long)(kw_now_ms(worker) - worker->server->started_ms) / 1000);
    kw_report_line(report, "keyweir_memory_rss:%zu", resident);
    kw_report_line(report, "threads:%u", worker->server->threads);
    kw_report_next(report);
}

static const char *backend_mode(const struct kw_worker *worker)
{
    if (worker->backend->sentinels)
        return "sentinel";
    if (!worker->backend->greeted)
        return "unknown";
    return worker->backend->clustered ? "cluster" : "standalone";
}

static void write_backends(struct kw_report *report)
{
    const struct kw_backend *backend = report->worker->backend;
    kw_report_line(report, "backend_mode:%s", backend_mode(report->worker));
    for (uint32_t i = 0, shown = 0; i < backend->node_count; i++) {
        const struct kw_node *node = backend->nodes[i];
        if (!node->slots && !node->replica_of && node != backend->primary)
            continue;
        kw_buf_printf(&report->text, "node%u:address=", shown++);
        kw_buf_add_escaped(&report->text, kw_str_of(node->name));
        kw_report_line(report, ",role=%s,slots=%u,state=%s",
                       node->replica_of ? "replica" : "primary", node->slots,
                       node->down ? "down" : "up");
    }
    kw_report_next(report);
}

static void explain_place(struct kw_report *report)
{
    int slot = kw_backend_slot(report->worker, report->key);
    kw_report_line(report, "db:%u", report->client->db);
    kw_buf_add(&report->text, KW_STR("node:"));
    kw_buf_add_escaped(&report->text, kw_str_of(kw_backend_node(report->worker, slot)->name));
    kw_buf_add(&report->text, KW_STR("\r\n"));
    if (slot != KW_NO_SLOT)
        kw_report_line(report, "slot:%d", slot);
    kw_report_next(report);
}

const struct kw_feature kw_core_feature = {
    .commands =
        (const struct kw_admin_command[]){
            {"INFO", "[section ...]", "Show the proxy's state and findings, as INFO does.", 0,
             UINT32_MAX, run_info},
            {"EXPLAIN", "key", "Show a key's rule, limits, heat and layout.", 1, 1, run_explain},
            {"HELP", "", "Show this help.", 0, 0, run_help},
            {0},
        },
    .sections =
        (const struct kw_section[]){
            {"server", "Server", write_server},
            {"clients", "Clients", NULL},
            {"backends", "Backends", write_backends},
            {0},
        },
    .explain = explain_place,
};
