/* KEYWEIR NODELOAD: how much each node has done so far, by its own count. */
#include "protocol/info.h"
#include "protocol/write.h"
#include "proxy/conn/clients/client.h"
#include "proxy/features/hotkeys/report.h"

#include <stdio.h>

struct survey {
    struct kw_admin_request *request;
    uint32_t awaited, answered;
    struct kw_buf rows;
    char command_line[80]; /* its name in INFO commandstats */
    struct visit {
        struct kw_waiter waiter;
        struct survey *survey;
        const struct kw_node *node;
    } visits[];
};

static void arrive(struct survey *survey)
{
    if (--survey->awaited)
        return;
    struct kw_admin_request *request = survey->request;
    kw_write_array(&request->reply, survey->answered);
    kw_buf_add(&request->reply, kw_buf_str(&survey->rows));
    request->reply.failed |= survey->rows.failed;
    kw_buf_free(&survey->rows);
    free(survey);
    kw_admin_finish(request);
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
    const struct visit *visit = KW_CONTAINER(waiter, struct visit, waiter);
    struct survey *survey = visit->survey;
    if (!kw_reply_is_error(reply)) {
        struct kw_str info = kw_value_of(reply).text;
        struct kw_buf *out = &survey->rows;
        survey->answered++;
        kw_write_map(out, survey->request->resp, 4);
        kw_write_word(out, "node");
        kw_write_word(out, visit->node->name);
        kw_write_word(out, "commands");
        kw_write_int(out, kw_info_number(info, "total_commands_processed"));
        kw_write_word(out, "calls");
        kw_write_int(out, kw_info_part(info, survey->command_line, "calls"));
        kw_write_word(out, "cpu_us");
        kw_write_int(out, microseconds(info, "used_cpu_sys") + microseconds(info, "used_cpu_user"));
    }
    arrive(survey);
}

void kw_nodeload_run(struct kw_admin_request *request)
{
    const struct kw_backend *backend = request->worker->backend;
    uint32_t count = backend->node_count;
    struct survey *survey = calloc(1, sizeof *survey + count * sizeof *survey->visits);
    if (!survey) {
        kw_buf_add(&request->reply, KW_REPLY_NO_MEMORY);
        kw_admin_finish(request);
        return;
    }
    survey->request = request;
    survey->awaited = 1;
    snprintf(survey->command_line, sizeof survey->command_line, "cmdstat_%s",
             request->argc ? kw_command_find(request->argv, 1)->name : "");
    for (uint32_t i = 0; i < count; i++) {
        struct kw_node *node = backend->nodes[i];
        if (node->down || !(node->address.host || node->address.path))
            continue;
        survey->awaited++;
        survey->visits[i] = (struct visit){{on_info}, survey, node};
        struct kw_backend_request outbound = {KW_STR("*2\r\n$4\r\nINFO\r\n$3\r\nall\r\n"), 1,
                                              KW_NO_SLOT, node, 0};
        kw_route_as(request->client->pool, &outbound, &survey->visits[i].waiter);
    }
    arrive(survey);
}
