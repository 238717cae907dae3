#include "conf/options.h"

#include "conf/text.h"
#include "conf/url.h"

#include <math.h>
#include <stdlib.h>
#include <uv.h>

enum {
    REDIS_PORT = 6379,
    LONGEST_SCORE = 40,
    MILLION = 1000000
};

static bool refuse(const struct kw_parse *parse, const char *reason)
{
    if (reason)
        kw_buf_add(parse->why, kw_str_of(reason));
    return !reason;
}

static bool is_off(struct kw_str text)
{
    return kw_str_is(text, "off") || kw_str_is(text, "no") || kw_str_is(text, "none") ||
           kw_str_is(text, "false");
}

/* Numbers */

static uint64_t off_value(const struct kw_option *option)
{
    return option->least ? KW_UNLIMITED : 0;
}

static bool parse_number(const struct kw_parse *parse, struct kw_str text, void *field)
{
    const struct kw_option *option = parse->option;
    uint64_t *value = field;
    bool may_be_off = option->flags & KW_OPTION_OFF;
    if (may_be_off && is_off(text)) {
        *value = off_value(option);
        return true;
    }
    if (kw_quantity_parse(option->type->measure, text, option->least,
                          option->most ? option->most : KW_UNLIMITED, value, parse->why))
        return true;
    return refuse(parse, may_be_off ? ", or off" : "");
}

static void print_number(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    uint64_t value = *(const uint64_t *)field;
    if ((option->flags & KW_OPTION_OFF) && value == off_value(option))
        kw_buf_printf(out, "off");
    else
        kw_quantity_print(option->type->measure, value, out);
}

static bool parse_small(const struct kw_parse *parse, struct kw_str text, void *field)
{
    uint64_t value = 0;
    bool parsed = parse_number(parse, text, &value);
    *(uint32_t *)field = value == KW_UNLIMITED ? 0 : (uint32_t)value;
    return parsed;
}

static void print_small(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    uint32_t value = *(const uint32_t *)field;
    if (value == KW_BUCKETS_AUTO)
        return kw_buf_printf(out, "auto");
    print_number(option, &(uint64_t){value ? value : KW_UNLIMITED}, out);
}

static bool parse_or_auto(const struct kw_parse *parse, struct kw_str text, void *field)
{
    *(uint32_t *)field = KW_BUCKETS_AUTO;
    return kw_str_is(text, "auto") || parse_small(parse, text, field) || refuse(parse, ", or auto");
}

static bool parse_threads(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_proxy_config *proxy = KW_CONTAINER(field, struct kw_proxy_config, threads);
    proxy->threads = (unsigned)KW_MIN(uv_available_parallelism(), parse->option->most);
    proxy->threads_auto = kw_str_is(text, "auto");
    return proxy->threads_auto || parse_or_auto(parse, text, field);
}

static void print_threads(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    if (KW_CONTAINER(field, const struct kw_proxy_config, threads)->threads_auto)
        return kw_buf_printf(out, "auto");
    print_small(option, field, out);
}

static bool parse_share(const struct kw_parse *parse, struct kw_str text, void *field)
{
    uint64_t millionths = 0;
    bool parsed = parse_number(parse, text, &millionths);
    *(double *)field = millionths == KW_UNLIMITED ? INFINITY : (double)millionths / MILLION;
    return parsed;
}

static void print_share(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    double share = *(const double *)field;
    uint64_t millionths = share > 1 ? KW_UNLIMITED : (uint64_t)llround(share * MILLION);
    print_number(option, &millionths, out);
}

static bool parse_limit(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_limit *limit = field;
    *limit = (struct kw_limit){.mode = KW_LIMIT_ENFORCE, .written = !parse->built_in};
    if (kw_text_take_suffix(&text, "observe"))
        limit->mode = KW_LIMIT_OBSERVE;
    else
        kw_text_take_suffix(&text, "enforce");
    if (!parse_number(parse, kw_text_trim(text), &limit->value))
        return refuse(parse, " (`observe` may follow a number)");
    if (limit->value == KW_UNLIMITED)
        limit->mode = KW_LIMIT_OFF;
    return true;
}

static void print_limit(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    const struct kw_limit *limit = field;
    print_number(option, &limit->value, out);
    kw_buf_printf(out, "%s", limit->mode == KW_LIMIT_OBSERVE ? " observe" : "");
}

#define NUMERIC(ctype, parser, printer, unit) \
    { \
        .size = sizeof(ctype), .parse = (parser), .print = (printer), .measure = &(unit) \
    }

/* The option `threads` spans two neighbouring fields. */
typedef char threads_and_auto[offsetof(struct kw_proxy_config, threads_auto) + sizeof(bool) -
                              offsetof(struct kw_proxy_config, threads)];

const struct kw_type kw_type_size = NUMERIC(uint64_t, parse_number, print_number, kw_sizes);
const struct kw_type kw_type_count = NUMERIC(uint64_t, parse_number, print_number, kw_counts);
const struct kw_type kw_type_duration = NUMERIC(uint64_t, parse_number, print_number, kw_durations);
const struct kw_type kw_type_rate = NUMERIC(uint64_t, parse_number, print_number, kw_rates);
const struct kw_type kw_type_small_count = NUMERIC(uint32_t, parse_small, print_small, kw_counts);
const struct kw_type kw_type_threads =
    NUMERIC(threads_and_auto, parse_threads, print_threads, kw_counts);
const struct kw_type kw_type_buckets = NUMERIC(uint32_t, parse_or_auto, print_small, kw_counts);
const struct kw_type kw_type_share = NUMERIC(double, parse_share, print_share, kw_percentages);
const struct kw_type kw_type_size_limit =
    NUMERIC(struct kw_limit, parse_limit, print_limit, kw_sizes);
const struct kw_type kw_type_count_limit =
    NUMERIC(struct kw_limit, parse_limit, print_limit, kw_counts);
const struct kw_type kw_type_rate_limit =
    NUMERIC(struct kw_limit, parse_limit, print_limit, kw_rates);

/* Words */

static bool parse_switch(const struct kw_parse *parse, struct kw_str text, void *field)
{
    bool on = kw_str_is(text, "yes") || kw_str_is(text, "on") || kw_str_is(text, "true") ||
              kw_str_is(text, "1");
    *(bool *)field = on;
    return on || is_off(text) || kw_str_is(text, "0") || refuse(parse, "expected yes or no");
}

static void print_switch(KW_UNUSED const struct kw_option *option, const void *field,
                         struct kw_buf *out)
{
    kw_buf_printf(out, "%s", *(const bool *)field ? "yes" : "no");
}

static bool parse_word(const struct kw_parse *parse, struct kw_str text, void *field)
{
    const char *const *words = parse->option->type->words;
    struct kw_nearest nearest = {.typed = text};
    for (unsigned i = 0; words[i]; i++) {
        if (kw_str_is(text, words[i])) {
            *(unsigned *)field = i;
            return true;
        }
        kw_nearest_offer(&nearest, words[i]);
    }
    for (size_t i = 0; words[i]; i++)
        kw_buf_printf(parse->why, "%s%s", i ? ", " : "expected one of ", words[i]);
    if (nearest.distance <= 2)
        kw_buf_printf(parse->why, "; did you mean %s?", nearest.name);
    return false;
}

static void print_word(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    kw_buf_printf(out, "%s", option->type->words[*(const unsigned *)field]);
}

#define WORDS(...) \
    { \
        .size = sizeof(unsigned), .parse = parse_word, .print = print_word, \
        .words = (const char *const[]){__VA_ARGS__, NULL}, \
    }

const struct kw_type kw_type_switch = {
    .size = sizeof(bool), .parse = parse_switch, .print = print_switch};
const struct kw_type kw_type_log_level = WORDS("debug", "info", "warning", "error");
const struct kw_type kw_type_log_format = WORDS("text", "json");
const struct kw_type kw_type_loss = WORDS("close", "error");
const struct kw_type kw_type_hot_action = WORDS("auto", "report", "cache", "copies", "replicas");
const struct kw_type kw_type_on_refusal = WORDS("error", "evict");
const struct kw_type kw_type_time_unit = WORDS("none", "s", "ms", "us", "ns");
const struct kw_type kw_type_pace = WORDS("adaptive", "gentle");
const struct kw_type kw_type_list_end = WORDS("unknown", "head", "tail");
const struct kw_type kw_type_mode = WORDS("enforce", "observe");

/* Text */

static bool parse_string(const struct kw_parse *parse, struct kw_str text, void *field)
{
    *(char **)field = text.len ? kw_arena_copy(parse->arena, text) : NULL;
    return true;
}

static bool parse_path(const struct kw_parse *parse, struct kw_str text, void *field)
{
    *(char **)field = text.len ? kw_path_resolve(parse->arena, parse->folder, text) : NULL;
    return true;
}

static void print_string(const struct kw_option *option, const void *field, struct kw_buf *out)
{
    const char *text = *(char *const *)field;
    if (text)
        kw_text_add_printable(
            out, kw_str_of(option->type->notation == KW_WRITTEN_AS_SECRET ? "***" : text));
    else if (option->type == &kw_type_score)
        kw_buf_printf(out, "off");
}

static bool parse_score(const struct kw_parse *parse, struct kw_str text, void *field)
{
    char *end, *copy = *(char **)field = is_off(text) ? NULL : kw_arena_copy(parse->arena, text);
    return !copy ||
           (isfinite(strtod(copy, &end)) && end > copy && !*end && text.len <= LONGEST_SCORE) ||
           refuse(parse, "expected a number such as 100 or -0.5, or off");
}

static bool parse_webhook(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_str rest = text;
    if (!text.len || is_off(text))
        return parse_string(parse, KW_STR(""), field);
    bool is_http = kw_text_take_prefix(&rest, "https://") || kw_text_take_prefix(&rest, "http://");
    return is_http && rest.len && !memchr(rest.ptr, ' ', rest.len)
               ? parse_string(parse, text, field)
               : refuse(parse, "expected an http:// or https:// URL, or off");
}

static bool parse_url(const struct kw_parse *parse, struct kw_str text, void *field)
{
    return refuse(parse, kw_url_parse(parse->arena, text, REDIS_PORT, field));
}

static void print_url(KW_UNUSED const struct kw_option *option, const void *field,
                      struct kw_buf *out)
{
    kw_url_print(field, out);
}

#define TEXT(ctype, kind, parser, printer, item) \
    { \
        .size = sizeof(ctype), .notation = KW_WRITTEN_AS_##kind, .parse = (parser), \
        .print = (printer), .item_size = (item) \
    }

const struct kw_type kw_type_name = TEXT(char *, NAME, parse_string, print_string, 0);
const struct kw_type kw_type_prose = TEXT(char *, PROSE, parse_string, print_string, 0);
const struct kw_type kw_type_secret = TEXT(char *, SECRET, parse_string, print_string, 0);
const struct kw_type kw_type_webhook = TEXT(char *, SECRET, parse_webhook, print_string, 0);
const struct kw_type kw_type_score = TEXT(char *, NUMBER, parse_score, print_string, 0);
const struct kw_type kw_type_path = TEXT(char *, NAME, parse_path, print_string, 0);
const struct kw_type kw_type_url = TEXT(struct kw_url, NAME, parse_url, print_url, 0);

/* Lists */

static bool parse_listener(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_addresses *list = field;
    struct kw_address address = {0};
    if (is_off(text))
        return true;
    if (!refuse(parse, kw_listen_parse(parse->arena, text, parse->folder, &address)))
        return false;
    KW_ARENA_PUSH(parse->arena, list, address);
    return true;
}

static void print_listener(KW_UNUSED const struct kw_option *option, const void *field,
                           struct kw_buf *out)
{
    kw_address_print(field, out);
}

static bool parse_name(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_strs *list = field;
    struct kw_str copy = {kw_arena_copy(parse->arena, text), text.len};
    if (!text.len)
        return refuse(parse, "it needs a value");
    KW_ARENA_PUSH(parse->arena, list, copy);
    return true;
}

static void print_name(KW_UNUSED const struct kw_option *option, const void *field,
                       struct kw_buf *out)
{
    kw_text_add_word(out, *(const struct kw_str *)field);
}

static bool parse_dbs(const struct kw_parse *parse, struct kw_str text, void *field)
{
    struct kw_dbs *list = field;
    do {
        uint32_t db = 0;
        if (!parse_small(parse, kw_text_trim(kw_str_cut(&text, ',')), &db))
            return false;
        KW_ARENA_PUSH(parse->arena, list, db);
    } while (text.len);
    return true;
}

static void print_db(KW_UNUSED const struct kw_option *option, const void *field,
                     struct kw_buf *out)
{
    kw_buf_printf(out, "%u", *(const uint32_t *)field);
}

const struct kw_type kw_type_listeners =
    TEXT(struct kw_addresses, NAME, parse_listener, print_listener, sizeof(struct kw_address));
const struct kw_type kw_type_names =
    TEXT(struct kw_strs, NAME, parse_name, print_name, sizeof(struct kw_str));
const struct kw_type kw_type_patterns =
    TEXT(struct kw_strs, NAME, parse_name, print_name, sizeof(struct kw_str));
const struct kw_type kw_type_dbs = {.size = sizeof(struct kw_dbs),
                                    .parse = parse_dbs,
                                    .print = print_db,
                                    .item_size = sizeof(uint32_t),
                                    .measure = &kw_counts};
const struct kw_type kw_type_include = {.notation = KW_WRITTEN_AS_NAME,
                                        .item_size = sizeof(char *)};
