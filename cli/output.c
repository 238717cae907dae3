#include "cli/output.h"

#include "conf/text.h"

#include <inttypes.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum {
    BAR_WIDTH = 24,
    USUAL_COLUMNS = 80
};

static bool bar_is_drawn;

void kw_cli_end_progress(void)
{
    if (bar_is_drawn)
        fputs("\r\033[K", stderr);
    bar_is_drawn = false;
}

void kw_cli_progress(const char *label, uint64_t done, uint64_t total)
{
    struct winsize size = {0};
    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0)
        return;
    KW_SCOPED_BUF(line);
    if (total) {
        double share = (double)KW_MIN(done, total) / (double)total;
        for (int i = 0; i < BAR_WIDTH; i++)
            kw_buf_printf(&line, "%s%c", i ? "" : "[", i < (int)(share * BAR_WIDTH) ? '#' : '.');
        kw_buf_printf(&line, "] %3d%%  %" PRIu64 "/%" PRIu64 "  ", (int)(share * 100), done, total);
    } else {
        kw_buf_printf(&line, "%" PRIu64 "  ", done);
    }
    kw_text_add_printable(&line, kw_str_of(label));
    const char *text = kw_text_of(&line);
    /* A line that wraps could not be redrawn. */
    size_t len =
        kw_text_fitting(kw_str_of(text), (size_t)(size.ws_col ? size.ws_col : USUAL_COLUMNS) - 1);
    fprintf(stderr, "\r%.*s\033[K", (int)len, text);
    bar_is_drawn = true;
}

__attribute__((format(printf, 3, 0))) static void print_line(FILE *stream, const char *prefix,
                                                             const char *format, va_list arguments)
{
    KW_SCOPED_BUF(raw);
    KW_SCOPED_BUF(safe);
    kw_buf_vprintf(&raw, format, arguments);
    kw_text_add_printable(&safe, kw_buf_str(&raw));
    kw_cli_end_progress();
    fprintf(stream, "%s%s\n", prefix, kw_text_of(&safe));
}

void kw_cli_print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stdout, "", format, arguments);
    va_end(arguments);
}

enum kw_exit kw_cli_fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line(stderr, "keyweir: ", format, arguments);
    va_end(arguments);
    return KW_EXIT_FAILED;
}

void kw_cli_print_json(json_t *value)
{
    kw_cli_end_progress();
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
    putchar('\n');
    json_decref(value);
}

static json_t *json_of(const redisReply *reply)
{
    if (reply->type == REDIS_REPLY_INTEGER)
        return json_integer(reply->integer);
    if (reply->type != REDIS_REPLY_ARRAY)
        return reply->str ? kw_json_bytes((struct kw_str){reply->str, reply->len}) : json_null();
    json_t *array = json_array();
    for (size_t i = 0; i < reply->elements; i++)
        json_array_append_new(array, json_of(reply->element[i]));
    return array;
}

json_t *kw_json_pairs(const redisReply *pairs)
{
    json_t *object = json_object();
    for (size_t i = 0; i + 1 < pairs->elements; i += 2)
        json_object_set_new(object, pairs->element[i]->str, json_of(pairs->element[i + 1]));
    return object;
}
