/* Writes a report as JSON. */
#include "proxy/app/http/status_json.h"

#include "conf/text.h"

#include <math.h>

enum {
    LONGEST_SHOWN_KEY = 256
};

void kw_status_set_key(json_t *row, struct kw_str key)
{
    KW_SCOPED_BUF(shown);
    KW_SCOPED_BUF(escaped);
    kw_text_add_word(&shown, (struct kw_str){key.ptr, KW_MIN(key.len, (size_t)LONGEST_SHOWN_KEY)});
    kw_buf_add(&shown, key.len > LONGEST_SHOWN_KEY ? KW_STR("...") : KW_STR(""));
    kw_buf_add_escaped(&escaped, key);
    json_object_set_new(row, "key", json_string(kw_text_of(&shown)));
    json_object_set_new(row, "key_id", json_string(kw_text_of(&escaped)));
}

static json_t *json_of(const struct kw_field *field);

/* `list` names the list that the row is in, if any. There a row within it adds to its fields. */
static json_t *add_fields(json_t *object, const struct kw_field *row, const char *list)
{
    KW_EACH_FIELD (field, row) {
        if (field->type == KW_FIELD_KEY) {
            kw_status_set_key(object, field->text);
        } else if (field->type == KW_FIELD_ROW && *list) {
            kw_advise(kw_str_of(list), object); /* for its place in the order of members */
            add_fields(object, field, "");
        } else if (field->type != KW_FIELD_HEADING &&
                   (field->type != KW_FIELD_LIST || field->first)) {
            json_object_set_new(object, field->name, json_of(field));
        }
    }
    kw_advise(kw_str_of(list), object);
    return object;
}

static json_t *json_of(const struct kw_field *field)
{
    if (field->type == KW_FIELD_COUNT)
        return json_integer((json_int_t)KW_MIN(field->count, (uint64_t)INT64_MAX));
    if (field->type == KW_FIELD_INTEGER)
        return json_integer(field->integer);
    if (field->type == KW_FIELD_NUMBER) /* a long product is exact, so it rounds as INFO does */
        return json_real((double)rintl(field->number * 100.0L) / 100);
    if (field->type == KW_FIELD_ROW)
        return add_fields(json_object(), field, field->name ? "" : field->parent->name);
    if (field->type != KW_FIELD_LIST)
        return kw_json_bytes(field->text);
    json_t *array = json_array();
    KW_EACH_FIELD (item, field)
        json_array_append_new(array, json_of(item));
    return array;
}

json_t *kw_render_json(const struct kw_report *report)
{
    json_t *status = add_fields(json_object(), &report->top, "");
    json_object_set_new(status, "notices", kw_notices(status));
    return status;
}
