#include "policy/layout/marker.h"

#include "policy/layout/names.h"
#include "policy/rules/rule.h"
#include "protocol/write.h"

static bool take_number(struct kw_str *rest, uint64_t most, uint64_t *value)
{
    int64_t number;
    if (!kw_str_to_int(kw_str_cut(rest, ' '), &number) || number < 0 || (uint64_t)number > most)
        return false;
    *value = (uint64_t)number;
    return true;
}

static bool parse_layout(struct kw_str text, struct kw_layout *layout)
{
    uint64_t buckets;
    if (!take_number(&text, KW_MOST_BUCKETS, &buckets))
        return false;
    *layout = (struct kw_layout){(uint32_t)buckets, text};
    return kw_prefix_is_sound(text);
}

static struct kw_str next_value(struct kw_str *fields)
{
    kw_value_next(fields);
    return kw_value_next(fields).text;
}

static bool parse_identity(struct kw_str text, struct kw_marker *marker)
{
    *marker = (struct kw_marker){.identity = text};
    marker->type = kw_key_type_named(kw_str_cut(&text, ' '));
    uint64_t tag = 0;
    bool sound = kw_type_can_split(marker->type) && take_number(&text, 8191, &tag) &&
                 take_number(&text, INT64_MAX, &marker->sizing) &&
                 parse_layout(text, &marker->layout);
    marker->tag = (uint32_t)tag;
    return sound;
}

enum kw_marker_status kw_marker_at_rest(uint64_t count, struct kw_str identity,
                                        struct kw_marker *marker)
{
    bool sound = parse_identity(identity, marker) && marker->layout.buckets;
    marker->count = count;
    return sound ? KW_MARKER_OK : KW_NO_MARKER;
}

enum kw_marker_status kw_marker_parse(struct kw_value fields, struct kw_marker *marker)
{
    struct kw_str rest = fields.items;
    if (fields.type != '*' || fields.number < 2 ||
        !kw_str_equal(kw_value_next(&rest).text, KW_STR(KW_HIDDEN_MARK)))
        return KW_NO_MARKER;
    if (!kw_str_equal(kw_value_next(&rest).text, KW_STR("1")))
        return KW_MARKER_UNKNOWN;

    struct kw_str count = next_value(&rest);
    bool sound =
        parse_identity(next_value(&rest), marker) && take_number(&count, INT64_MAX, &marker->count);
    for (int64_t left = fields.number - 6; sound && left >= 2; left -= 2) {
        struct kw_str name = kw_value_next(&rest).text, value = kw_value_next(&rest).text;
        if (kw_str_is(name, "old"))
            sound = parse_layout(value, &marker->old);
        else if (kw_str_is(name, "damaged"))
            sound = take_number(&value, INT64_MAX, &marker->lost);
    }
    return sound && (marker->layout.buckets || kw_marker_is_moving(marker)) ? KW_MARKER_OK
                                                                            : KW_NO_MARKER;
}

void kw_marker_ask(struct kw_buf *out, struct kw_str key)
{
    KW_WRITE_COMMAND(out, KW_STR("XREVRANGE"), key, KW_STR("+"), KW_STR("-"), KW_STR("COUNT"),
                     KW_STR("1"));
}

enum kw_marker_status kw_marker_of_reply(struct kw_str reply, struct kw_marker *marker)
{
    struct kw_value entries = kw_value_of(reply);
    if (entries.type != '*' || entries.number != 1)
        return KW_NO_MARKER;
    struct kw_value entry = kw_value_of(entries.items);
    if (entry.type != '*' || entry.number != 2)
        return KW_NO_MARKER;
    kw_value_next(&entry.items);
    return kw_marker_parse(kw_value_of(entry.items), marker);
}

bool kw_marker_names_other_key(const struct kw_marker *marker, struct kw_str key)
{
    return !kw_str_equal(kw_hidden_owner(marker->layout.prefix), key) ||
           (kw_marker_is_moving(marker) && !kw_str_equal(kw_hidden_owner(marker->old.prefix), key));
}
