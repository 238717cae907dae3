#include "proxy/runtime/log.h"

#include "conf/text.h"

#include <jansson.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static atomic_int least_level = KW_LOG_INFO;
static atomic_bool as_json;

void kw_log_configure(const struct kw_proxy_config *config)
{
    atomic_store(&least_level, config->log_level);
    atomic_store(&as_json, config->log_format == KW_LOG_JSON);
}

static void add_time(struct kw_buf *out)
{
    struct timespec now;
    struct tm parts;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &parts));
    kw_buf_printf(out, "%s.%03ldZ", date, now.tv_nsec / 1000000);
}

static void add_fields(json_t *event, const char *message)
{
    for (struct kw_str rest = kw_str_of(message); rest.len;) {
        struct kw_str word = kw_str_cut(&rest, ' ');
        size_t name = strspn(word.ptr, "abcdefghijklmnopqrstuvwxyz_");
        if (name && word.ptr[name] == '=' && !json_object_getn(event, word.ptr, name))
            json_object_setn_new(event, word.ptr, name,
                                 json_stringn(word.ptr + name + 1, word.len - name - 1));
    }
}

static void write_json(const char *time, const char *level, const char *message)
{
    json_t *event = json_pack("{ss ss ss}", "time", time, "level", level, "message", message);
    add_fields(event, message);
    char *line = json_dumps(event, JSON_COMPACT);
    if (line)
        fprintf(stderr, "%s\n", line);
    free(line);
    json_decref(event);
}

void kw_log(enum kw_log_level level, const char *format, ...)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if ((int)level < atomic_load_explicit(&least_level, memory_order_relaxed))
        return;
    KW_SCOPED_BUF(time);
    KW_SCOPED_BUF(raw);
    KW_SCOPED_BUF(message);
    add_time(&time);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&raw, format, arguments);
    va_end(arguments);
    kw_buf_blank_controls(&raw, 0);
    kw_text_add_printable(&message, kw_buf_str(&raw));
    if (atomic_load_explicit(&as_json, memory_order_relaxed))
        write_json(kw_text_of(&time), names[level], kw_text_of(&message));
    else
        fprintf(stderr, "%s %s: %s\n", kw_text_of(&time), names[level], kw_text_of(&message));
}
