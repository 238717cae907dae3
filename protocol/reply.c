#include "protocol/reply.h"

#define LARGEST_COUNT ((int64_t)1 << 40)

static bool is_line(char type)
{
    return type == ':' || type == '+' || type == '-' || type == '_' || type == ',' || type == '#' ||
           type == '(';
}

static bool is_string(char type)
{
    return type == '$' || type == '=' || type == '!';
}

/* Values that follow for each one counted in the header; 0 for no aggregate. */
static unsigned values_per_item(char type)
{
    if (type == '*' || type == '~' || type == '>')
        return 1;
    return type == '%' || type == '|' ? 2 : 0;
}

/* Whether a string of `len` bytes starts with the mark, or may yet turn out to. */
static bool may_be_marked(const char *text, const char *end, int64_t len)
{
    struct kw_str mark = KW_STR(KW_STRING_MARK);
    return KW_UNLIKELY(text == end || *text == mark.ptr[0]) && len >= (int64_t)mark.len &&
           kw_str_starts(mark, (struct kw_str){text, KW_MIN(mark.len, (size_t)(end - text))});
}

enum kw_scan_status kw_scan_any(struct kw_scanner *scanner, const char **at, const char *end,
                                bool to_mark)
{
    const char *next = *at;
    uint64_t values = scanner->values, bytes = scanner->bytes, outer = scanner->outer;
    enum kw_scan_status status = KW_SCAN_MORE;
    if (!values && !bytes) {
        if (next == end)
            return KW_SCAN_MORE;
        values = 1;
    }
    for (;;) {
        uint64_t taken = KW_MIN(bytes, (uint64_t)(end - next));
        next += taken;
        bytes -= taken;
        if (!bytes && !values)
            status = KW_SCAN_DONE;
        if (!values || next == end)
            break;
        char type = *next;
        if (type != '$' && is_line(type)) {
            const char *newline = memchr(next, '\n', (size_t)(end - next));
            if (!newline)
                break;
            next = newline + 1;
            values--;
            continue;
        }
        int64_t count;
        const char *start = next;
        enum kw_header_status header = kw_header_read(&next, end, &count);
        if (header == KW_HEADER_MORE)
            break;
        if (header == KW_HEADER_BAD || count < -1 || count > LARGEST_COUNT)
            return KW_SCAN_BAD;
        if (is_string(type)) {
            if (may_be_marked(next, end, count) && to_mark) {
                status = (size_t)(end - next) < strlen(KW_STRING_MARK) ? status : KW_SCAN_MARKED;
                next = start;
                break;
            }
            bytes = count < 0 ? 0 : (uint64_t)count + 2;
        } else if (values_per_item(type) && values < LARGEST_COUNT) {
            outer = outer ? KW_MIN(outer, values) : UINT64_MAX;
            values += (uint64_t)KW_MAX(count, 0) * values_per_item(type) + (type == '|');
        } else {
            return KW_SCAN_BAD;
        }
        values--;
    }
    *scanner = (struct kw_scanner){values, bytes, status == KW_SCAN_DONE ? 0 : outer};
    *at = next;
    return status;
}

static bool skip_value(const char **at, const char *end)
{
    struct kw_scanner scanner = {0};
    return kw_scan(&scanner, at, end) == KW_SCAN_DONE;
}

static bool skip_attributes(const char **at, const char *end)
{
    while (*at < end && **at == '|') {
        int64_t pairs;
        if (kw_header_read(at, end, &pairs) != KW_HEADER_OK)
            return false;
        for (; pairs > 0; pairs--)
            for (int half = 0; half < 2; half++)
                if (!skip_value(at, end))
                    return false;
    }
    return *at < end;
}

struct kw_value kw_value_of(struct kw_str reply)
{
    const struct kw_value none = {0};
    if (!reply.len)
        return none;
    const char *at = reply.ptr, *end = at + reply.len;
    if (!skip_attributes(&at, end))
        return none;
    struct kw_value value = {.type = *at, .raw = reply};
    if (is_line(value.type)) {
        const char *newline = memchr(at, '\n', (size_t)(end - at));
        if (!newline || newline - at < 2)
            return none;
        value.text = (struct kw_str){at + 1, (size_t)(newline - at) - 2};
        return value.type != ':' || kw_str_to_int(value.text, &value.number) ? value : none;
    }
    int64_t count;
    if (kw_header_read(&at, end, &count) != KW_HEADER_OK || count > LARGEST_COUNT)
        return none;
    if (count < 0) {
        value.type = '_';
    } else if (!is_string(value.type)) {
        value.number = count * values_per_item(value.type);
        value.items = (struct kw_str){at, (size_t)(end - at)};
    } else if (count <= end - at) {
        size_t format = value.type == '=' && count >= 4 ? 4 : 0;
        value.text = (struct kw_str){at + format, (size_t)count - format};
    } else {
        return none;
    }
    return value;
}

struct kw_value kw_value_next(struct kw_str *rest)
{
    const char *at = rest->ptr;
    if (!rest->len || !skip_value(&at, at + rest->len))
        return (struct kw_value){0};
    struct kw_str raw = {rest->ptr, (size_t)(at - rest->ptr)};
    *rest = kw_str_skip(*rest, raw.len);
    return kw_value_of(raw);
}

struct kw_value kw_value_last(struct kw_str values)
{
    struct kw_value last = {0};
    for (struct kw_value value; (value = kw_value_next(&values)).type;)
        last = value;
    return last;
}

struct kw_value kw_value_field(struct kw_value map, const char *name)
{
    for (int64_t i = 0; i + 1 < map.number && map.items.len; i += 2) {
        struct kw_value key = kw_value_next(&map.items), value = kw_value_next(&map.items);
        if (!key.type || kw_str_is(key.text, name))
            return value;
    }
    return (struct kw_value){0};
}

bool kw_reply_has_code(struct kw_str reply, const char *code)
{
    size_t len = strlen(code);
    return reply.len > len + 1 && reply.ptr[0] == '-' && !memcmp(reply.ptr + 1, code, len) &&
           (reply.ptr[len + 1] == ' ' || reply.ptr[len + 1] == '\r');
}

struct kw_str kw_first_error(struct kw_str replies)
{
    for (struct kw_value value; (value = kw_value_next(&replies)).type;)
        if (kw_reply_is_error(value.raw))
            return value.raw;
    return (struct kw_str){0};
}
