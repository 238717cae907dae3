/* Changing the configuration of a running proxy. All of it happens on the control worker, which
 * builds a whole new config and only then hands it to the others. */
#pragma once

#include "proxy/pipeline/feature.h"
#include "proxy/runtime/worker.h"

/* Polling sees what notifications miss: swapped links, network mounts, folders made later. */
struct kw_file_watch {
    struct kw_inputs inputs; /* of the latest load, even one that failed */
    uint64_t seen_stamp, seen_ms;
    uint64_t tried_ms;
};

struct kw_reload {
    struct kw_worker *worker;
    struct kw_config *started; /* has the options that need a restart */
    struct kw_config *loaded;  /* from the latest good files */
    struct kw_config *current; /* made of those two and the overrides */
    uint64_t hash;
    time_t loaded_at;
    struct kw_buf error; /* lines that say why the latest load failed; empty if it did not */
    struct kw_file_watch watch;
    uv_signal_t hangup;
};

/* Reads the files again. On failure nothing changes but reload->error. A retry does not log
 * the same failure twice. */
bool kw_reload_now(struct kw_reload *reload, const char *cause, bool is_retry);

/* Reloads once changed files have settled. */
void kw_reload_watch(struct kw_reload *reload);

/* Puts a config and overrides in force. With no `problems` the certificates are not read again, and
 * it fails only for want of memory. */
KW_MUST_CHECK bool kw_reload_publish(struct kw_reload *reload, struct kw_config *loaded,
                                     const struct kw_override *overrides, uint32_t count,
                                     struct kw_buf *problems);

/* Notes the hash and the time of reload->loaded, and logs its warnings. */
void kw_reload_note_loaded(struct kw_reload *reload);

/* Runs `work` on the control worker, and sends the reply that it writes once every worker has
 * whatever it published. */
typedef void kw_reload_work(struct kw_reload *reload, struct kw_admin_request *request,
                            const char *caller);
void kw_reload_on_control(struct kw_admin_request *request, kw_reload_work *work);

#define KW_OVERRIDE_USAGE \
    "pattern option=value [option=value ...] FOR time | LIST | CLEAR [pattern]"

void kw_reload_command(struct kw_admin_request *request);
void kw_override_command(struct kw_admin_request *request);
void kw_overrides_expire(struct kw_reload *reload);

/* Lists the policy's overrides whose bit is set in `chosen`. */
void kw_overrides_report(struct kw_report *report, const struct kw_worker *worker,
                         const struct kw_policy *policy, uint64_t chosen);

void kw_reload_info(struct kw_report *report, struct kw_worker *control);
void kw_reload_explain(struct kw_report *report);
