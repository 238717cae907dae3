#include "protocol/write.h"

#include <stdio.h>

enum {
    LONGEST_LINE = 32
};

/* Writes backwards from `end`, and returns the start. */
static char *digits_before(char *end, int64_t number)
{
    uint64_t rest = number < 0 ? -(uint64_t)number : (uint64_t)number;
    do
        *--end = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--end = '-';
    return end;
}

void kw_write_header(struct kw_buf *out, char type, int64_t number)
{
    char line[LONGEST_LINE], *end = line + sizeof line;
    end[-2] = '\r';
    end[-1] = '\n';
    char *start = digits_before(end - 2, number) - 1;
    *start = type;
    kw_buf_add(out, (struct kw_str){start, (size_t)(end - start)});
}

void kw_write_map(struct kw_buf *out, int resp, size_t pairs)
{
    kw_write_header(out, resp == 3 ? '%' : '*', (int64_t)(resp == 3 ? pairs : pairs * 2));
}

void kw_write_nil(struct kw_buf *out, int resp)
{
    kw_buf_add(out, resp == 3 ? KW_STR("_\r\n") : KW_STR("$-1\r\n"));
}

void kw_write_bulk(struct kw_buf *out, struct kw_str bytes)
{
    kw_write_header(out, '$', (int64_t)bytes.len);
    kw_buf_add(out, bytes);
    kw_buf_add(out, KW_STR("\r\n"));
}

void kw_write_bulk_int(struct kw_buf *out, int64_t number)
{
    char line[LONGEST_LINE], *end = line + sizeof line, *start = digits_before(end, number);
    kw_write_bulk(out, (struct kw_str){start, (size_t)(end - start)});
}

void kw_write_double(struct kw_buf *out, int resp, double number)
{
    char text[LONGEST_LINE];
    snprintf(text, sizeof text, "%.15g", number);
    if (resp == 3)
        kw_buf_printf(out, ",%s\r\n", text);
    else
        kw_write_word(out, text);
}

void kw_write_text(struct kw_buf *out, int resp, struct kw_str text)
{
    if (resp != 3) {
        kw_write_bulk(out, text);
        return;
    }
    kw_write_header(out, '=', (int64_t)text.len + 4);
    kw_buf_add(out, KW_STR("txt:"));
    kw_buf_add(out, text);
    kw_buf_add(out, KW_STR("\r\n"));
}

void kw_write_error(struct kw_buf *out, const char *format, ...)
{
    kw_buf_add(out, KW_STR("-"));
    size_t start = kw_buf_len(out);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(out, format, arguments);
    va_end(arguments);
    kw_buf_blank_controls(out, start);
    kw_buf_add(out, KW_STR("\r\n"));
}

void kw_write_command(struct kw_buf *out, const struct kw_str *argv, size_t argc)
{
    kw_write_array(out, argc);
    for (size_t i = 0; i < argc; i++)
        kw_write_bulk(out, argv[i]);
}
