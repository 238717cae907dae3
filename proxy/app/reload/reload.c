/* Reading the policy files again: on a command, on a signal, or when they have changed. */
#include "proxy/app/reload/reload.h"

#include "conf/print.h"
#include "conf/text.h"
#include "protocol/write.h"
#include "proxy/app/server.h"
#include "proxy/conn/clients/client.h"
#include "proxy/runtime/control.h"
#include "proxy/runtime/log.h"

#include <inttypes.h>

enum {
    POLL_TICKS = 2,
    SETTLE_MS = 800,          /* files must be unchanged for this long */
    LONGEST_WRITE_MS = 60000, /* and for this long if a writer keeps one open */
    RETRY_MS = 5000,          /* a load may have failed for want of memory or descriptors */
    ATTEMPTS_WHILE_CHANGING = 3
};

bool kw_reload_publish(struct kw_reload *reload, struct kw_config *loaded,
                       const struct kw_override *overrides, uint32_t count, struct kw_buf *problems)
{
    struct kw_config *config = kw_config_derive(loaded, reload->started, overrides, count);
    if (!config || !kw_server_publish(reload->worker, config, problems)) {
        kw_config_unref(config);
        return false;
    }
    kw_config_unref(reload->current);
    reload->current = config;
    return true;
}

void kw_reload_note_loaded(struct kw_reload *reload)
{
    reload->hash = kw_config_hash(reload->loaded);
    reload->loaded_at = time(NULL);
    for (struct kw_str rest = kw_buf_str(&reload->loaded->warnings); rest.len;) {
        struct kw_str line = kw_str_cut(&rest, '\n');
        kw_text_take_prefix(&line, "warning: ");
        kw_log(KW_LOG_WARNING, "%.*s", (int)line.len, line.ptr);
    }
}

static struct kw_config *load(struct kw_reload *reload, struct kw_buf *problems)
{
    struct kw_inputs *inputs = &reload->watch.inputs;
    reload->watch.tried_ms = kw_now_ms(reload->worker);
    for (int attempt = 1;; attempt++) {
        kw_buf_clear(problems);
        kw_buf_clear(&inputs->patterns);
        inputs->stamp = 0;
        struct kw_config *config = kw_config_load(&reload->started->source, inputs, problems);
        if (config || attempt == ATTEMPTS_WHILE_CHANGING ||
            kw_inputs_stamp(inputs) == inputs->stamp)
            return config;
    }
}

static void succeed(struct kw_reload *reload, struct kw_config *loaded, const char *cause)
{
    kw_config_unref(reload->loaded);
    reload->loaded = loaded;
    kw_buf_free(&reload->error);
    KW_METRIC(reload->worker, reloads)++;
    kw_reload_note_loaded(reload);
    kw_log(KW_LOG_INFO, "policy reloaded (%s): rules %u, hash %016" PRIx64, cause,
           loaded->policy->rule_count - 1, reload->hash);
    KW_SCOPED_BUF(names);
    kw_config_name_restarts(loaded, reload->started, &names);
    if (kw_buf_len(&names))
        kw_log(KW_LOG_WARNING, "a restart is needed to change: %s", kw_text_of(&names));
}

bool kw_reload_now(struct kw_reload *reload, const char *cause, bool is_retry)
{
    KW_SCOPED_BUF(problems);
    const struct kw_policy *policy = reload->current->policy;
    struct kw_config *loaded = load(reload, &problems);
    if (loaded &&
        kw_reload_publish(reload, loaded, policy->overrides, policy->override_count, &problems)) {
        succeed(reload, loaded, cause);
        return true;
    }
    kw_config_unref(loaded);
    struct kw_str error = kw_buf_len(&problems) ? kw_buf_str(&problems) : KW_STR("out of memory");
    if (is_retry && kw_str_equal(error, kw_buf_str(&reload->error)))
        return false;
    kw_buf_clear(&reload->error);
    kw_buf_add(&reload->error, error);
    KW_METRIC(reload->worker, reload_failures)++;
    while (error.len) {
        struct kw_str line = kw_str_cut(&error, '\n');
        kw_log(KW_LOG_ERROR, "reload failed, the old policy stays in force: %.*s", (int)line.len,
               line.ptr);
    }
    return false;
}

void kw_reload_watch(struct kw_reload *reload)
{
    struct kw_file_watch *watch = &reload->watch;
    if (reload->worker->ticks % POLL_TICKS)
        return;
    uint64_t now = kw_now_ms(reload->worker);
    uint64_t stamp = kw_inputs_stamp(&watch->inputs);
    if (stamp != watch->seen_stamp) {
        watch->seen_stamp = stamp;
        watch->seen_ms = now;
    }
    bool changed = stamp != watch->inputs.stamp;
    bool retry = kw_buf_len(&reload->error) && now - watch->tried_ms >= RETRY_MS;
    uint64_t quiet = now - watch->seen_ms;
    if ((changed || retry) && quiet >= SETTLE_MS &&
        (quiet >= LONGEST_WRITE_MS || !kw_inputs_being_written(&watch->inputs)))
        kw_reload_now(reload, changed ? "a file changed" : "on another try", !changed);
}

struct reload_call {
    struct kw_control_call call; /* its first string names the caller */
    struct kw_admin_request *request;
    kw_reload_work *work;
};

static void do_work(struct kw_control_call *call, struct kw_worker *control)
{
    const struct reload_call *own = (struct reload_call *)call;
    own->work(control->reload, own->request, call->strings[0].ptr);
}

static void send_reply(struct kw_control_call *call)
{
    struct kw_admin_request *request = ((struct reload_call *)call)->request;
    if (!kw_buf_len(&request->reply))
        kw_buf_add(&request->reply, call->origin->stopping
                                        ? KW_STR("-ERR keyweir is shutting down\r\n")
                                        : KW_REPLY_NO_MEMORY);
    kw_admin_finish(request);
}

void kw_reload_on_control(struct kw_admin_request *request, kw_reload_work *work)
{
    struct kw_str user = kw_client_user(request->client);
    KW_SCOPED_BUF(caller);
    kw_buf_printf(&caller, "%s as ", request->client->address);
    kw_buf_add_escaped(&caller, user.len ? user : KW_STR("default"));
    struct reload_call own = {
        {request->worker, do_work, send_reply, {kw_buf_str(&caller)}, .syncs_workers = true},
        request,
        work};
    kw_call_control(&own.call, sizeof own);
}

static void reload_for_caller(struct kw_reload *reload, struct kw_admin_request *request,
                              const char *caller)
{
    KW_SCOPED_BUF(cause);
    kw_buf_printf(&cause, "KEYWEIR RELOAD from %s", caller);
    if (!reload->started->source.path) {
        kw_write_error(&request->reply, "ERR keyweir was started without --config");
    } else if (kw_reload_now(reload, kw_text_of(&cause), false)) {
        kw_buf_add(&request->reply, KW_REPLY_OK);
    } else {
        struct kw_str rest = kw_buf_str(&reload->error);
        struct kw_str first = kw_str_cut(&rest, '\n');
        kw_write_error(&request->reply, "ERR %.*s%s", (int)first.len, first.ptr,
                       rest.len ? " (the log has more)" : "");
    }
}

void kw_reload_command(struct kw_admin_request *request)
{
    kw_reload_on_control(request, reload_for_caller);
}
