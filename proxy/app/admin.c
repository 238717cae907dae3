/* KEYWEIR INFO, EXPLAIN and HELP, and what they say of the process and of Redis's nodes. */
#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/conn/links/backend.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/render.h"
#include "proxy/runtime/server.h"

#include <unistd.h>

static void send_explanation(void *context, struct kw_report *report)
{
    struct kw_admin_request *request = context;
    kw_render_explanation(&request->reply, request->resp, report);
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

static void write_server(struct kw_report *report, struct kw_worker *worker)
{
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    kw_report_text(report, "keyweir_version", KW_VERSION);
    kw_report_count(report, "keyweir_process_id", (uint64_t)getpid());
    kw_report_count(report, "keyweir_uptime_in_seconds",
                    (kw_now_ms(worker) - worker->server->started_ms) / 1000);
    kw_report_count(report, "keyweir_memory_rss", resident);
    kw_report_count(report, "threads", worker->server->threads);
}

static const char *backend_mode(const struct kw_worker *worker)
{
    if (worker->backend->sentinels)
        return "sentinel";
    if (!worker->backend->greeted)
        return "unknown";
    return worker->backend->clustered ? "cluster" : "standalone";
}

static void write_backends(struct kw_report *report, struct kw_worker *worker)
{
    const struct kw_backend *backend = worker->backend;
    kw_report_text(report, "backend_mode", backend_mode(worker));
    kw_report_list(report, "node");
    for (uint32_t i = 0; i < backend->node_count; i++) {
        const struct kw_node *node = backend->nodes[i];
        if (!node->slots && !node->replica_of && node != backend->primary)
            continue;
        kw_report_row(report, NULL);
        kw_report_bytes(report, "address", kw_str_of(node->name));
        kw_report_text(report, "role", node->replica_of ? "replica" : "primary");
        kw_report_count(report, "slots", node->slots);
        kw_report_text(report, "state", node->down ? "down" : "up");
        kw_report_close(report);
    }
    kw_report_close(report);
}

static void explain_node(struct kw_report *report)
{
    int slot = kw_backend_slot(report->worker, report->key);
    kw_report_count(report, "db", report->client->db);
    kw_report_bytes(report, "node", kw_str_of(kw_backend_node(report->worker, slot)->name));
    if (slot != KW_NO_SLOT)
        kw_report_count(report, "slot", (uint64_t)slot);
    kw_report_next(report);
}

const struct kw_feature kw_core_feature = {
    .commands =
        (const struct kw_admin_command[]){
            {"INFO", "[section ...]", "Show the proxy's state and findings, as INFO does.", 0,
             UINT32_MAX, kw_admin_info},
            {"EXPLAIN", "key", "Show a key's rule, limits, heat and layout.", 1, 1, run_explain},
            {"HELP", "", "Show this help.", 0, 0, run_help},
            {0},
        },
    .sections =
        (const struct kw_section[]){
            {"server", "Server", .write = write_server},
            {"clients", "Clients", .write = NULL},
            {"backends", "Backends", .write = write_backends},
            {0},
        },
    .explain = explain_node,
};
