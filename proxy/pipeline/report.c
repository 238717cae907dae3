/* Building a report, and finding fields in it. */
#include "proxy/pipeline/report.h"

#include "conf/text.h"

#include <assert.h>

void kw_report_free(struct kw_report *report)
{
    kw_arena_free(&report->arena);
}

void kw_report_add(struct kw_report *report, struct kw_field field)
{
    struct kw_field *parent = report->open ? report->open : &report->top;
    assert(report->arena.failed || !field.name == (parent->type == KW_FIELD_LIST));
    struct kw_field *added =
        report->arena.failed ? NULL
                             : kw_arena_alloc(&report->arena, sizeof *added + field.text.len + 1);
    if (!added)
        return;
    if (field.text.ptr)
        field.text.ptr = memcpy(added + 1, field.text.ptr, field.text.len);
    field.parent = report->open;
    field.next = NULL;
    *added = field;
    *(parent->last ? &parent->last->next : &parent->first) = added;
    parent->last = added;
    parent->length++;
    if (field.type == KW_FIELD_ROW || field.type == KW_FIELD_LIST) {
        assert(!field.first);
        report->open = added;
    }
}

void kw_report_count(struct kw_report *report, const char *name, uint64_t count)
{
    kw_report_add(report, (struct kw_field){name, KW_FIELD_COUNT, .count = count});
}

void kw_report_number(struct kw_report *report, const char *name, double number)
{
    kw_report_add(report, (struct kw_field){name, KW_FIELD_NUMBER, .number = number});
}

void kw_report_text(struct kw_report *report, const char *name, const char *text)
{
    kw_report_add(report, (struct kw_field){name, KW_FIELD_TEXT, .text = kw_str_of(text)});
}

void kw_report_textf(struct kw_report *report, const char *name, const char *format, ...)
{
    KW_SCOPED_BUF(text);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&text, format, arguments);
    va_end(arguments);
    kw_report_text(report, name, kw_text_of(&text));
    report->arena.failed |= text.failed;
}

/* Client libraries take an INFO value with a comma for a list of fields. */
void kw_report_prose(struct kw_report *report, const char *name, struct kw_str text)
{
    KW_SCOPED_BUF(plain);
    for (size_t i = 0; i < text.len; i++)
        kw_buf_add(&plain, text.ptr[i] == ',' ? KW_STR(";") : (struct kw_str){text.ptr + i, 1});
    kw_report_add(report, (struct kw_field){name, KW_FIELD_PROSE, .text = kw_buf_str(&plain)});
    report->arena.failed |= plain.failed;
}

void kw_report_bytes(struct kw_report *report, const char *name, struct kw_str bytes)
{
    kw_report_add(report, (struct kw_field){name, KW_FIELD_BYTES, .text = bytes});
}

void kw_report_key(struct kw_report *report, struct kw_str key)
{
    kw_report_add(report, (struct kw_field){"key", KW_FIELD_KEY, .text = key});
}

void kw_report_row(struct kw_report *report, const char *name)
{
    kw_report_add(report, (struct kw_field){name, .type = KW_FIELD_ROW});
}

void kw_report_list(struct kw_report *report, const char *name)
{
    kw_report_add(report, (struct kw_field){name, .type = KW_FIELD_LIST});
}

void kw_report_close(struct kw_report *report)
{
    assert(report->open || report->arena.failed);
    if (report->open)
        report->open = report->open->parent;
}

const struct kw_field *kw_field_find(const struct kw_field *row, const char *name)
{
    static const struct kw_field absent = {.type = KW_FIELD_TEXT, .text = {"", 0}};
    KW_EACH_FIELD (field, row)
        if (field->name && !strcmp(field->name, name))
            return field;
    KW_EACH_FIELD (field, row) {
        const struct kw_field *inner =
            field->name && field->type == KW_FIELD_ROW ? kw_field_find(field, name) : &absent;
        if (inner->name)
            return inner;
    }
    return &absent;
}

void kw_report_pick(struct kw_report *report, const struct kw_report *from,
                    const char *const *names)
{
    report->arena.failed |= from->arena.failed;
    for (; *names; names++) {
        struct kw_field picked = *kw_field_find(&from->top, *names);
        KW_EACH_FIELD (list, &from->top)
            if (!picked.name && list->first)
                picked = *kw_field_find(list->first, *names);
        picked.name = *names;
        kw_report_add(report, picked);
    }
}
