/* KEYWEIR OVERRIDE. The overrides live in the current config, so each change makes a new list. */
#include "proxy/app/reload/reload.h"

#include "conf/options.h"
#include "conf/quantity.h"
#include "conf/text.h"
#include "protocol/write.h"
#include "proxy/runtime/log.h"

enum {
    LONGEST_PATTERN = 4096
};

struct overrides {
    struct kw_override items[KW_MOST_OVERRIDES];
    uint32_t count;
};

/* Which overrides to drop: those for which every member that is set holds. */
struct override_filter {
    const struct kw_str *pattern;
    const char *option;
    uint64_t expired_by;
};

static bool matches(const struct kw_override *override, struct override_filter filter)
{
    return (!filter.pattern || kw_str_equal(override->pattern, *filter.pattern)) &&
           (!filter.option || !strcmp(override->option, filter.option)) &&
           (!filter.expired_by || override->expires <= filter.expired_by);
}

/* Works in place too. */
static void keep_all_but(struct overrides *kept, const struct kw_override *all, uint32_t count,
                         struct override_filter filter)
{
    kept->count = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!matches(&all[i], filter))
            memmove(&kept->items[kept->count++], &all[i], sizeof *all);
    }
}

static void log_override(const struct kw_override *override, const char *what, const char *caller)
{
    KW_SCOPED_BUF(pattern);
    kw_buf_add_escaped(&pattern, override->pattern);
    kw_log(KW_LOG_WARNING, "override %s %s=%s %s%s", kw_text_of(&pattern), override->option,
           override->value, what, caller);
}

/* Returns how many were dropped, or -1 if memory ran out. */
static int drop(struct kw_reload *reload, struct override_filter filter, const char *what,
                const char *caller)
{
    struct kw_config *before = kw_config_ref(reload->current);
    const struct kw_policy *policy = before->policy;
    struct overrides kept;
    keep_all_but(&kept, policy->overrides, policy->override_count, filter);
    int dropped = (int)(policy->override_count - kept.count);
    if (dropped && !kw_reload_publish(reload, reload->loaded, kept.items, kept.count, NULL))
        dropped = -1;
    for (uint32_t i = 0; dropped > 0 && i < policy->override_count; i++) {
        if (matches(&policy->overrides[i], filter))
            log_override(&policy->overrides[i], what, caller);
    }
    kw_config_unref(before);
    return dropped;
}

void kw_overrides_expire(struct kw_reload *reload)
{
    drop(reload, (struct override_filter){.expired_by = kw_now_ms(reload->worker)}, "expired", "");
}

static void clear(struct kw_reload *reload, struct kw_admin_request *request, const char *caller)
{
    struct override_filter filter = {.pattern = request->argc > 1 ? &request->argv[1] : NULL};
    int dropped = drop(reload, filter, "cleared by ", caller);
    if (dropped < 0)
        kw_buf_add(&request->reply, KW_REPLY_NO_MEMORY);
    else
        kw_write_int(&request->reply, dropped);
}

/* A new override replaces one of the same pattern and option. */
static bool add(struct overrides *list, struct kw_override override, struct kw_buf *why)
{
    struct override_filter same = {.pattern = &override.pattern, .option = override.option};
    keep_all_but(list, list->items, list->count, same);
    if (list->count == KW_MOST_OVERRIDES) {
        kw_buf_printf(why, "at most %d overrides can be in force; clear some", KW_MOST_OVERRIDES);
        return false;
    }
    list->items[list->count++] = override;
    return true;
}

static bool add_all(struct overrides *list, const struct kw_admin_request *request,
                    uint64_t expires, struct kw_arena *arena, struct kw_buf *why)
{
    if (request->argv[0].len > LONGEST_PATTERN || !request->argv[0].len) {
        kw_buf_printf(why, "the pattern must have from 1 to %d bytes", LONGEST_PATTERN);
        return false;
    }
    for (uint32_t i = 1; i < request->argc - 2; i++) {
        struct kw_override override;
        if (!kw_override_parse(arena, request->argv[i], &override, why))
            return false;
        override.pattern = request->argv[0];
        override.expires = expires;
        if (!add(list, override, why))
            return false;
    }
    return true;
}

static void log_new(const struct kw_policy *policy, struct kw_str pattern, uint64_t expires,
                    uint64_t span, const char *caller)
{
    KW_SCOPED_BUF(what);
    kw_buf_add(&what, KW_STR("set for "));
    kw_quantity_print(&kw_durations, span, &what);
    kw_buf_add(&what, KW_STR(" by "));
    for (uint32_t i = 0; i < policy->override_count; i++) {
        const struct kw_override *override = &policy->overrides[i];
        if (override->expires == expires && kw_str_equal(override->pattern, pattern))
            log_override(override, kw_text_of(&what), caller);
    }
}

static void set(struct kw_reload *reload, struct kw_admin_request *request, const char *caller)
{
    const struct kw_policy *policy = reload->current->policy;
    uint64_t now = kw_now_ms(reload->worker);
    struct overrides list = {.count = policy->override_count};
    for (uint32_t i = 0; i < list.count; i++)
        list.items[i] = policy->overrides[i];
    struct kw_arena arena = {0};
    KW_SCOPED_BUF(why);
    uint64_t span = 0;
    if (!kw_override_parse_span(request->argv[request->argc - 1], &span, &why) ||
        !add_all(&list, request, now + span, &arena, &why)) {
        kw_write_error(&request->reply, "ERR %s", kw_text_of(&why));
    } else if (!kw_reload_publish(reload, reload->loaded, list.items, list.count, NULL)) {
        kw_buf_add(&request->reply, KW_REPLY_NO_MEMORY);
    } else {
        log_new(reload->current->policy, request->argv[0], now + span, span, caller);
        kw_buf_add(&request->reply, KW_REPLY_OK);
    }
    kw_arena_free(&arena);
}

void kw_override_command(struct kw_admin_request *request)
{
    const struct kw_str *argv = request->argv;
    uint32_t argc = request->argc;
    if (argc >= 4 && kw_str_is(argv[argc - 2], "for")) {
        kw_reload_on_control(request, set);
    } else if (argc && argc <= 2 && kw_str_is(argv[0], "clear")) {
        kw_reload_on_control(request, clear);
    } else if (!argc || (argc == 1 && kw_str_is(argv[0], "list"))) {
        KW_SCOPED_REPORT(report);
        kw_overrides_report(&report, request->worker, request->worker->config->policy, UINT64_MAX);
        kw_admin_answer(request, &report);
    } else {
        kw_write_error(&request->reply, "ERR expected KEYWEIR OVERRIDE " KW_OVERRIDE_USAGE);
        kw_admin_finish(request);
    }
}
