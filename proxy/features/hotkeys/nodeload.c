/* KEYWEIR NODELOAD: how much each node has done so far, by its own count. */
#include "protocol/info.h"
#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/features/hotkeys/report.h"

#include <stdio.h>

struct load_listing {
    struct kw_admin_request *request;
    uint32_t awaited;
    struct kw_report report;
    char command_line[80]; /* its name in INFO commandstats */
    struct node_question {
        struct kw_waiter waiter;
        struct load_listing *loads;
        const struct kw_node *node;
    } questions[];
};

static void finish_one(struct load_listing *loads)
{
    if (--loads->awaited)
        return;
    kw_admin_answer(loads->request, &loads->report);
    kw_report_free(&loads->report);
    free(loads);
}

static int64_t microseconds(struct kw_str info, const char *name)
{
    struct kw_str value = kw_info_value(info, name);
    char text[32];
    snprintf(text, sizeof text, "%.*s", (int)value.len, value.len ? value.ptr : "");
    return (int64_t)(strtod(text, NULL) * 1e6);
}

static void on_info(struct kw_waiter *waiter, struct kw_str reply)
{
    const struct node_question *question = KW_CONTAINER(waiter, struct node_question, waiter);
    struct load_listing *loads = question->loads;
    if (!kw_reply_is_error(reply)) {
        struct kw_str info = kw_value_of(reply).text;
        struct kw_report *report = &loads->report;
        kw_report_row(report, NULL);
        kw_report_bytes(report, "node", kw_str_of(question->node->name));
        kw_report_count(report, "commands", kw_info_number(info, "total_commands_processed"));
        kw_report_count(report, "calls", kw_info_part(info, loads->command_line, "calls"));
        kw_report_count(report, "cpu_us",
                        microseconds(info, "used_cpu_sys") + microseconds(info, "used_cpu_user"));
        kw_report_close(report);
    }
    finish_one(loads);
}

void kw_nodeload_run(struct kw_admin_request *request)
{
    const struct kw_backend *backend = request->worker->backend;
    uint32_t count = backend->node_count;
    struct load_listing *loads = calloc(1, sizeof *loads + count * sizeof *loads->questions);
    if (!loads)
        return kw_admin_reply(request, KW_REPLY_NO_MEMORY);
    loads->request = request;
    loads->awaited = 1;
    kw_report_list(&loads->report, "node");
    snprintf(loads->command_line, sizeof loads->command_line, "cmdstat_%s",
             request->argc ? kw_command_find(request->argv, 1)->name : "");
    for (uint32_t i = 0; i < count; i++) {
        struct kw_node *node = backend->nodes[i];
        if (node->down || !(node->address.host || node->address.path))
            continue;
        loads->awaited++;
        loads->questions[i] = (struct node_question){{on_info}, loads, node};
        struct kw_backend_request outbound = {KW_STR("*2\r\n$4\r\nINFO\r\n$3\r\nall\r\n"), 1,
                                              KW_NO_SLOT, node, 0};
        kw_route_as(request->client->pool, &outbound, &loads->questions[i].waiter);
    }
    finish_one(loads);
}
