/* The policy's part of INFO and EXPLAIN. */
#include "proxy/app/reload/reload.h"

#include "conf/options.h"
#include "conf/text.h"
#include "policy/rules/policy.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/server.h"

#include <inttypes.h>
#include <stdlib.h>

/* Client libraries take a value with a comma or an = for a list of fields. */
static void write_prose(struct kw_report *report, const char *name, struct kw_str text)
{
    KW_SCOPED_BUF(plain);
    for (size_t i = 0; i < text.len; i++) {
        if (text.ptr[i] == '=')
            kw_buf_add(&plain, KW_STR("\\x3d"));
        else
            kw_buf_add(&plain, text.ptr[i] == ',' ? KW_STR(";") : (struct kw_str){text.ptr + i, 1});
    }
    kw_buf_printf(&report->text, "%s:", name);
    kw_text_add_printable(&report->text, kw_buf_str(&plain));
    kw_buf_add(&report->text, KW_STR("\r\n"));
}

static void write_overrides(struct kw_report *report, const struct kw_worker *worker,
                            const struct kw_policy *policy, uint64_t chosen)
{
    for (uint32_t i = 0, shown = 0; i < policy->override_count; i++) {
        const struct kw_override *override = &policy->overrides[i];
        if (!(chosen >> i & 1))
            continue;
        kw_buf_printf(&report->text, "override%u:pattern=", shown++);
        kw_buf_add_escaped(&report->text, override->pattern);
        kw_buf_printf(&report->text, ",option=%s,value=", override->option);
        kw_buf_add_escaped(&report->text, kw_str_of(override->value));
        kw_report_line(report, ",ttl=%" PRIu64, kw_override_ttl(override, worker));
    }
}

struct info_broadcast {
    struct kw_broadcast broadcast;
    struct kw_report *report;
};

static void write_info(struct kw_broadcast *broadcast, struct kw_worker *control)
{
    struct kw_report *report = KW_CONTAINER(broadcast, struct info_broadcast, broadcast)->report;
    const struct kw_reload *reload = control->reload;
    const struct kw_config *config = reload->current;
    struct kw_str error = kw_buf_str(&reload->error);
    KW_SCOPED_BUF(restarts);
    kw_config_name_restarts(reload->loaded, reload->started, &restarts);
    write_prose(report, "policy_file", kw_str_of(config->source.path ? config->source.path : ""));
    kw_report_line(report, "policy_hash:%016" PRIx64, reload->hash);
    kw_report_line(report, "policy_rules:%u", config->policy->rule_count - 1);
    kw_report_line(report, "policy_mode:%s", config->proxy.observe ? "observe" : "enforce");
    kw_report_line(report, "policy_enforces:%s", kw_policy_enforces(config->policy) ? "yes" : "no");
    kw_report_line(report, "policy_loaded_at:%" PRId64, (int64_t)reload->loaded_at);
    kw_report_line(report, "last_reload_status:%s", error.len ? "failed" : "ok");
    write_prose(report, "last_reload_error", kw_str_cut(&error, '\n'));
    kw_report_line(report, "restart_needed:%s", kw_text_of(&restarts));
    kw_report_line(report, "overrides:%u", config->policy->override_count);
    write_overrides(report, control, config->policy, UINT64_MAX);
}

static void end_info(struct kw_broadcast *broadcast)
{
    struct info_broadcast *info = KW_CONTAINER(broadcast, struct info_broadcast, broadcast);
    struct kw_report *report = info->report;
    free(info);
    kw_report_next(report);
}

void kw_reload_info(struct kw_report *report)
{
    struct info_broadcast *info = malloc(sizeof *info);
    if (!info) {
        kw_report_next(report);
        return;
    }
    *info = (struct info_broadcast){{.visit = write_info, .done = end_info}, report};
    kw_broadcast_to(&info->broadcast, report->worker, report->worker->server->control);
}

void kw_reload_explain(struct kw_report *report)
{
    const struct kw_rule *rule = kw_client_rule(report->client, report->key);
    kw_report_line(report, "rule:%s", rule->name);
    if (rule->place)
        write_prose(report, "rule_place", kw_str_of(rule->place));
    KW_EACH_OPTION(option)
    {
        KW_SCOPED_BUF(value);
        if (option->section == KW_UNDER_RULE && !(option->flags & KW_OPTION_SELECTS) &&
            kw_option_print(option, rule, 0, &value))
            write_prose(report, option->name, kw_buf_str(&value));
    }
    write_overrides(report, report->worker, report->worker->config->policy, rule->overrides);
    kw_report_next(report);
}
