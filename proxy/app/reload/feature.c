/* The reload feature: its state on the control worker, SIGHUP, and its commands. */
#include "proxy/app/reload/reload.h"

#include "proxy/runtime/log.h"

#include <errno.h>
#include <stdlib.h>

static void on_hangup(uv_signal_t *handle, KW_UNUSED int number)
{
    struct kw_reload *reload = KW_CONTAINER(handle, struct kw_reload, hangup);
    if (!reload->started->source.path)
        kw_log(KW_LOG_WARNING, "SIGHUP ignored: keyweir was started without --config");
    else if (!reload->worker->stopping)
        kw_reload_now(reload, "SIGHUP", false);
}

static int start(struct kw_worker *worker)
{
    if (!worker->control)
        return 0;
    struct kw_reload *reload = calloc(1, sizeof *reload);
    int error = reload ? uv_signal_init(&worker->loop, &reload->hangup) : -ENOMEM;
    if (error) {
        free(reload);
        return error;
    }
    worker->reload = reload;
    reload->worker = worker;
    reload->started = kw_config_ref(worker->config);
    reload->loaded = kw_config_ref(worker->config);
    reload->current = kw_config_ref(worker->config);
    kw_buf_add(&reload->watch.inputs.patterns, kw_buf_str(&worker->config->inputs.patterns));
    reload->watch.inputs.stamp = worker->config->inputs.stamp;
    kw_reload_note_loaded(reload);
    return uv_signal_start(&reload->hangup, on_hangup, SIGHUP);
}

static void tick(struct kw_worker *worker)
{
    if (!worker->reload || worker->stopping)
        return;
    kw_overrides_expire(worker->reload);
    kw_reload_watch(worker->reload);
}

static void free_state(uv_handle_t *handle)
{
    struct kw_reload *reload = KW_CONTAINER(handle, struct kw_reload, hangup);
    kw_config_unref(reload->started);
    kw_config_unref(reload->loaded);
    kw_config_unref(reload->current);
    kw_buf_free(&reload->watch.inputs.patterns);
    kw_buf_free(&reload->error);
    free(reload);
}

static void stop(struct kw_worker *worker)
{
    if (!worker->reload)
        return;
    uv_close((uv_handle_t *)&worker->reload->hangup, free_state);
    signal(SIGHUP, SIG_IGN); /* libuv has just made it fatal again */
    worker->reload = NULL;
}

const struct kw_feature kw_reload_feature = {
    .start = start,
    .tick = tick,
    .stop = stop,
    .commands =
        (const struct kw_admin_command[]){
            {"RELOAD", "", "Read the policy files again.", 0, 0, kw_reload_command},
            {"OVERRIDE", KW_OVERRIDE_USAGE, "Change rule options for a time, for matching keys.", 0,
             KW_MOST_OVERRIDES, kw_override_command},
            {0}},
    .sections =
        (const struct kw_section[]){{"policy", "Policy", kw_reload_info, KW_ON_CONTROL_WORKER},
                                    {0}},
    .explain = kw_reload_explain,
};
