/* Writes a report as RESP, or as the lines of INFO. */
#include "proxy/pipeline/render.h"

#include "conf/text.h"
#include "protocol/write.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void write_resp(struct kw_buf *out, int resp, const struct kw_field *field)
{
    if (field->type == KW_FIELD_ROW)
        kw_write_map(out, resp, field->length);
    else if (field->type == KW_FIELD_LIST)
        kw_write_array(out, field->length);
    else if (field->type == KW_FIELD_COUNT)
        kw_write_int(out, (int64_t)KW_MIN(field->count, (uint64_t)INT64_MAX));
    else if (field->type == KW_FIELD_INTEGER)
        kw_write_int(out, field->integer);
    else if (field->type == KW_FIELD_NUMBER)
        kw_write_double(out, resp, round(field->number * 1000) / 1000);
    else if (field->type == KW_FIELD_BYTES && !field->text.ptr)
        kw_write_nil(out, resp);
    else
        kw_write_bulk(out, field->text);
    KW_EACH_FIELD (part, field) {
        if (part->name)
            kw_write_word(out, part->name);
        write_resp(out, resp, part);
    }
}

void kw_render_resp(struct kw_buf *out, int resp, const struct kw_report *report)
{
    const struct kw_field *top = &report->top;
    write_resp(out, resp, top->length == 1 && top->first->type == KW_FIELD_LIST ? top->first : top);
    out->failed |= report->arena.failed;
}

/* Client libraries take a value with an = for a list of fields. */
static void add_prose(struct kw_buf *out, struct kw_str text)
{
    for (const char *sign; (sign = memchr(text.ptr, '=', text.len));) {
        kw_text_add_printable(out, kw_str_cut(&text, *sign));
        kw_buf_add(out, KW_STR("\\x3d"));
    }
    kw_text_add_printable(out, text);
}

static void add_value(struct kw_buf *out, const struct kw_field *field)
{
    if (field->type == KW_FIELD_COUNT)
        kw_buf_printf(out, "%" PRIu64, field->count);
    else if (field->type == KW_FIELD_INTEGER)
        kw_buf_printf(out, "%" PRId64, field->integer);
    else if (field->type == KW_FIELD_NUMBER)
        kw_buf_printf(out, "%.2f", field->number);
    else if (field->type == KW_FIELD_TEXT)
        kw_buf_add(out, field->text);
    else if (field->type == KW_FIELD_PROSE)
        add_prose(out, field->text);
    else
        kw_buf_add_escaped(out, field->text);
    KW_EACH_FIELD (part, field) {
        if (part->type == KW_FIELD_ROW)
            continue;
        kw_buf_printf(out, "%s%s=", part == field->first ? "" : ",", part->name);
        add_value(out, part);
    }
}

struct lines {
    struct kw_buf text;
    int resp; /* 0 for INFO's text; otherwise a line is two bulk strings */
    size_t count;
};

/* `index` is negative outside a list. */
static void add_line(struct lines *lines, const char *name, int index, const struct kw_field *field)
{
    char label[64];
    snprintf(label, sizeof label, index < 0 ? "%s" : "%s%d", name, index);
    KW_SCOPED_BUF(value);
    add_value(&value, field);
    if (lines->resp) {
        kw_write_word(&lines->text, label);
        kw_write_bulk(&lines->text, kw_buf_str(&value));
    } else {
        kw_buf_printf(&lines->text, "%s:%s\r\n", label, kw_text_of(&value));
    }
    lines->text.failed |= value.failed;
    lines->count++;
    KW_EACH_FIELD (part, field)
        if (part->type == KW_FIELD_ROW)
            add_line(lines, part->name, index, part);
}

static void add_lines(struct lines *lines, const struct kw_report *report)
{
    KW_EACH_FIELD (field, &report->top) {
        int index = 0;
        if (field->type == KW_FIELD_HEADING)
            kw_buf_printf(&lines->text, "%s# %s\r\n", kw_buf_len(&lines->text) ? "\r\n" : "",
                          field->name);
        else if (field->type != KW_FIELD_LIST)
            add_line(lines, field->name, -1, field);
        else
            KW_EACH_FIELD (row, field)
                add_line(lines, field->name, index++, row);
    }
    lines->text.failed |= report->arena.failed;
}

void kw_render_info(struct kw_buf *out, const struct kw_report *report)
{
    struct lines lines = {.text = *out};
    add_lines(&lines, report);
    *out = lines.text;
}

void kw_render_explanation(struct kw_buf *out, int resp, const struct kw_report *report)
{
    struct lines lines = {.resp = resp};
    add_lines(&lines, report);
    kw_write_map(out, resp, 1 + lines.count);
    kw_write_word(out, "key");
    kw_write_bulk(out, report->key);
    kw_buf_add(out, kw_buf_str(&lines.text));
    out->failed |= lines.text.failed;
    kw_buf_free(&lines.text);
}
