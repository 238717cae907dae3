#include "conf/options.h"

#include "conf/text.h"
#include "conf/url.h"

#define PROXY(name, field, type) \
    KW_UNDER_PROXY, name, offsetof(struct kw_config, proxy.field), &kw_type_##type
#define BACKEND(name, field, type) \
    KW_UNDER_BACKEND, name, offsetof(struct kw_config, backend.field), &kw_type_##type
#define RULE(name, field, type) \
    KW_UNDER_RULE, name, offsetof(struct kw_rule, field), &kw_type_##type

enum {
    KB = 1024,
    SECOND = 1000,
    MINUTE = 60 * SECOND,
    DAY = 24 * 60 * MINUTE,
    BILLION = 1000 * 1000 * 1000
};
#define YEAR (UINT64_C(365) * DAY)

/* Each row: the option, its default, its least and most, and flags. docs/policy.md explains them.
 */
const struct kw_option kw_options[] = {
    {PROXY("listen", listen, listeners), "127.0.0.1:6380", 0, 0, KW_OPTION_RESTART},
    {PROXY("tls-listen", tls_listen, listeners), "off", 0, 0, KW_OPTION_RESTART},
    {PROXY("metrics", metrics, listeners), "off", 0, 0, KW_OPTION_RESTART},
    {PROXY("threads", threads, threads), "auto", 1, 64, KW_OPTION_RESTART},
    {KW_UNDER_PROXY, "include", 0, &kw_type_include, NULL, 0, 0, 0},
    {PROXY("observe", observe, switch), "no", 0, 0, 0},
    {PROXY("protected-mode", protected_mode, switch), "yes", 0, 0, 0},
    {PROXY("max-clients", max_clients, count), "20000", 1, BILLION, 0},
    {PROXY("client-input-limit", client_input_limit, size), "1gb", KB, 0, 0},
    {PROXY("client-output-limit", client_output_limit, size), "1gb", KB, 0, 0},
    {PROXY("subscriber-output-limit", subscriber_output_limit, size), "32mb", KB, 0, 0},
    {PROXY("shutdown-timeout", shutdown_timeout, duration), "10s", 0, DAY, 0},
    {PROXY("tls-cert", tls_cert, path), NULL, 0, 0, 0},
    {PROXY("tls-key", tls_key, path), NULL, 0, 0, 0},
    {PROXY("tls-client-ca", tls_client_ca, path), NULL, 0, 0, 0},
    {PROXY("log-level", log_level, log_level), "info", 0, 0, 0},
    {PROXY("log-format", log_format, log_format), "text", 0, 0, 0},
    {PROXY("hot-cache-size", hot_cache_size, size), "64mb", 0, 0, 0},
    {PROXY("scan-every", scan_every, duration), "off", SECOND, YEAR, KW_OPTION_OFF},
    {PROXY("purge-every", purge_every, duration), "off", SECOND, YEAR, KW_OPTION_OFF},
    {PROXY("schedule-offset", schedule_offset, duration), "0", 0, YEAR, 0},
    {PROXY("webhook", webhook, webhook), NULL, 0, 0, 0},

    {BACKEND("url", url, url), "redis://127.0.0.1:6379", 0, 0, KW_OPTION_RESTART},
    {BACKEND("user", user, name), NULL, 0, 0, 0},
    {BACKEND("password", password, secret), NULL, 0, 0, 0},
    {BACKEND("sentinel-user", sentinel_user, name), NULL, 0, 0, 0},
    {BACKEND("sentinel-password", sentinel_password, secret), NULL, 0, 0, 0},
    {BACKEND("on-backend-loss", on_backend_loss, loss), "close", 0, 0, 0},
    {BACKEND("timeout", timeout, duration), "off", 0, DAY, KW_OPTION_OFF},
    {BACKEND("connect-timeout", connect_timeout, duration), "1s", 1, DAY, 0},
    {BACKEND("tls-ca", tls_ca, path), NULL, 0, 0, 0},
    {BACKEND("tls-cert", tls_cert, path), NULL, 0, 0, 0},
    {BACKEND("tls-key", tls_key, path), NULL, 0, 0, 0},
    {BACKEND("tls-server-name", tls_server_name, name), NULL, 0, 0, 0},
    {BACKEND("tls-verify", tls_verify, switch), "yes", 0, 0, 0},

    {RULE("match", patterns, patterns), NULL, 0, 0, KW_OPTION_SELECTS},
    {RULE("db", dbs, dbs), NULL, 0, INT32_MAX, KW_OPTION_SELECTS},
    {RULE("user", users, names), NULL, 0, 0, KW_OPTION_SELECTS},
    {RULE("owner", owner, prose), NULL, 0, 0, 0},
    {RULE("mode", mode, mode), "enforce", 0, 0, 0},
    {RULE("max-value", max_value, size_limit), "10kb observe", 1, 0, KW_OPTION_OFF},
    {RULE("max-item", max_item, size_limit), "10kb observe", 1, 0, KW_OPTION_OFF},
    {RULE("max-message", max_message, size_limit), "10kb observe", 1, 0, KW_OPTION_OFF},
    {RULE("max-elements", max_elements, count_limit), "5000 observe", 1, 0, KW_OPTION_OFF},
    {RULE("max-bytes", max_bytes, size_limit), "10mb observe", 1, 0, KW_OPTION_OFF},
    {RULE("max-read", max_read, count_limit), "off", 1, 0, KW_OPTION_OFF},
    {RULE("on-refusal", on_refusal, on_refusal), "error", 0, 0, 0},
    {RULE("rate", rate, rate_limit), "off", 1, BILLION, KW_OPTION_OFF},
    {RULE("hot-qps", hot_qps, rate), "5000/s", 1, BILLION, KW_OPTION_OFF},
    {RULE("hot-window", hot_window, duration), "1s", 100, MINUTE, 0},
    {RULE("hot-share", hot_share, share), "10%", 1, 1000000, KW_OPTION_OFF},
    {RULE("hot-floor", hot_floor, rate), "500/s", 0, BILLION, 0},
    {RULE("hot-action", hot_action, hot_action), "auto", 0, 0, 0},
    {RULE("hot-copies", hot_copies, small_count), "8", 1, 64, 0},
    {RULE("max-staleness", max_staleness, duration), "0", 0, DAY, 0},
    {RULE("buckets", buckets, buckets), "off", 1, KW_MOST_BUCKETS, KW_OPTION_OFF},
    {RULE("compress", compress, size), "off", 1, 0, KW_OPTION_OFF},
    {RULE("trim-length", trim_length, count), "off", 1, 0, KW_OPTION_OFF | KW_OPTION_FILE_ONLY},
    {RULE("trim-age", trim_age, duration), "off", 1, 0, KW_OPTION_OFF | KW_OPTION_FILE_ONLY},
    {RULE("trim-unit", trim_unit, time_unit), "none", 0, 0, KW_OPTION_FILE_ONLY},
    {RULE("trim-score", trim_score, score), "off", 0, 0, KW_OPTION_FILE_ONLY},
    {RULE("trim-oldest", trim_oldest, list_end), "unknown", 0, 0, KW_OPTION_FILE_ONLY},
    {RULE("trim-every", trim_every, duration), "10m", SECOND, YEAR,
     KW_OPTION_OFF | KW_OPTION_FILE_ONLY},
    {RULE("pace", pace, pace), "adaptive", 0, 0, 0},
    {0},
};

_Static_assert(KW_COUNT(kw_options) <= KW_MOST_OPTIONS, "the loader has room for each option");

const char *const kw_headings[] = {"[proxy]", "[backend]", "[defaults] or a [rule NAME]"};

static bool belongs(const struct kw_option *option, enum kw_heading section)
{
    /* What clients see when Redis is lost is as much a matter of the proxy. */
    return option->section == section ||
           (option->type == &kw_type_loss && section == KW_UNDER_PROXY);
}

static void explain_unknown(enum kw_heading section, struct kw_str name, struct kw_buf *why)
{
    struct kw_nearest here = {.typed = name};
    struct kw_nearest anywhere = here;
    const struct kw_option *elsewhere = NULL;
    KW_EACH_OPTION (option) {
        if (belongs(option, section))
            kw_nearest_offer(&here, option->name);
        kw_nearest_offer(&anywhere, option->name);
        if (anywhere.name == option->name)
            elsewhere = option;
    }
    if (elsewhere && !anywhere.distance) {
        kw_buf_printf(why, "%s belongs in %s", anywhere.name, kw_headings[elsewhere->section]);
        return;
    }
    kw_buf_add(why, KW_STR("unknown option "));
    kw_text_add_word(why, (struct kw_str){name.ptr, KW_MIN(name.len, (size_t)64)});
    if (elsewhere && anywhere.distance <= 2 && anywhere.distance < here.distance)
        kw_buf_printf(why, "; did you mean %s, in %s?", anywhere.name,
                      kw_headings[elsewhere->section]);
    else if (here.distance <= 3)
        kw_buf_printf(why, "; did you mean %s?", here.name);
    else
        kw_buf_printf(why, "; the nearest is %s", here.name);
}

const struct kw_option *kw_option_find(enum kw_heading section, struct kw_str name,
                                       struct kw_buf *why)
{
    KW_EACH_OPTION (option) {
        if (belongs(option, section) && kw_str_is(name, option->name))
            return option;
    }
    explain_unknown(section, name, why);
    return NULL;
}

bool kw_option_set(const struct kw_parse *parse, struct kw_str text, void *owner)
{
    const struct kw_option *option = parse->option;
    KW_SCOPED_BUF(reason);
    struct kw_parse inner = *parse;
    inner.why = &reason;
    if (option->type != &kw_type_patterns && memchr(text.ptr, '\0', text.len))
        kw_buf_add(&reason, KW_STR("it cannot hold a NUL byte"));
    else if (option->type->parse(&inner, text, (char *)owner + option->offset))
        return true;
    kw_buf_printf(parse->why, "invalid %s", option->name);
    if (option->type->notation == KW_WRITTEN_AS_NUMBER) {
        kw_buf_add(parse->why, KW_STR(" \""));
        kw_text_add_printable(parse->why, (struct kw_str){text.ptr, KW_MIN(text.len, (size_t)64)});
        kw_buf_add(parse->why, KW_STR("\""));
    }
    kw_buf_printf(parse->why, ": %s", kw_text_of(&reason));
    return false;
}

bool kw_option_print(const struct kw_option *option, const void *owner, size_t item,
                     struct kw_buf *out)
{
    const struct kw_type *type = option->type;
    const char *field = (const char *)owner + option->offset;
    struct {
        const char *items;
        size_t count;
    } list = {field, 1};
    if (type->item_size)
        memcpy(&list, field, type->size);
    size_t before = kw_buf_len(out);
    if (type->print && item < list.count)
        type->print(option, list.items + item * type->item_size, out);
    else if (!item && type == &kw_type_listeners)
        kw_buf_printf(out, "off");
    return kw_buf_len(out) > before;
}

static void print_all(const struct kw_option *option, const void *owner, struct kw_buf *out)
{
    if (option->type == &kw_type_url) {
        struct kw_url url = *(const struct kw_url *)((const char *)owner + option->offset);
        url.user = url.password = NULL;
        kw_url_print(&url, out);
        return;
    }
    for (size_t item = 0; kw_option_print(option, owner, item, out); item++)
        kw_buf_add(out, KW_STR("\n"));
}

bool kw_option_same(const struct kw_option *option, const void *owner, const void *other)
{
    KW_SCOPED_BUF(first);
    KW_SCOPED_BUF(second);
    print_all(option, owner, &first);
    print_all(option, other, &second);
    return !first.failed && kw_str_equal(kw_buf_str(&first), kw_buf_str(&second));
}

void kw_option_copy(const struct kw_option *option, void *to, const void *from)
{
    memcpy((char *)to + option->offset, (const char *)from + option->offset, option->type->size);
}
