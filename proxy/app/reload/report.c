/* The policy's part of INFO and EXPLAIN. */
#include "proxy/app/reload/reload.h"

#include "conf/options.h"
#include "conf/text.h"
#include "policy/rules/policy.h"
#include "proxy/conn/clients/client.h"

#include <inttypes.h>

void kw_overrides_report(struct kw_report *report, const struct kw_worker *worker,
                         const struct kw_policy *policy, uint64_t chosen)
{
    kw_report_list(report, "override");
    for (uint32_t i = 0; i < policy->override_count; i++) {
        const struct kw_override *override = &policy->overrides[i];
        if (!(chosen >> i & 1))
            continue;
        uint64_t left_ms = override->expires - KW_MIN(override->expires, kw_now_ms(worker));
        kw_report_row(report, NULL);
        kw_report_bytes(report, "pattern", override->pattern);
        kw_report_text(report, "option", override->option);
        kw_report_bytes(report, "value", kw_str_of(override->value));
        kw_report_count(report, "ttl", (left_ms + 999) / 1000);
        kw_report_close(report);
    }
    kw_report_close(report);
}

void kw_reload_info(struct kw_report *report, struct kw_worker *control)
{
    const struct kw_reload *reload = control->reload;
    const struct kw_config *config = reload->current;
    struct kw_str error = kw_buf_str(&reload->error);
    KW_SCOPED_BUF(restarts);
    kw_config_name_restarts(reload->loaded, reload->started, &restarts);
    kw_report_prose(report, "policy_file",
                    kw_str_of(config->source.path ? config->source.path : ""));
    kw_report_textf(report, "policy_hash", "%016" PRIx64, reload->hash);
    kw_report_count(report, "policy_rules", config->policy->rule_count - 1);
    kw_report_text(report, "policy_mode", config->proxy.observe ? "observe" : "enforce");
    kw_report_text(report, "policy_enforces", kw_policy_enforces(config->policy) ? "yes" : "no");
    kw_report_count(report, "policy_loaded_at", (uint64_t)reload->loaded_at);
    kw_report_text(report, "last_reload_status", error.len ? "failed" : "ok");
    kw_report_prose(report, "last_reload_error", kw_str_cut(&error, '\n'));
    kw_report_text(report, "restart_needed", kw_text_of(&restarts));
    kw_report_count(report, "overrides", config->policy->override_count);
    kw_overrides_report(report, control, config->policy, UINT64_MAX);
}

void kw_reload_explain(struct kw_report *report)
{
    const struct kw_rule *rule = kw_client_rule(report->client, report->key);
    kw_report_text(report, "rule", rule->name);
    if (rule->place)
        kw_report_prose(report, "rule_place", kw_str_of(rule->place));
    KW_EACH_OPTION (option) {
        KW_SCOPED_BUF(value);
        if (option->section == KW_UNDER_RULE && !(option->flags & KW_OPTION_SELECTS) &&
            kw_option_print(option, rule, 0, &value))
            kw_report_prose(report, option->name, kw_buf_str(&value));
    }
    kw_overrides_report(report, report->worker, report->worker->config->policy, rule->overrides);
    kw_report_next(report);
}
