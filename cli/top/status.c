/* Reads the text of KEYWEIR INFO, which proxies of every version give, into JSON. */
#include "cli/top/poller.h"

#include "conf/text.h"
#include "proxy/app/http/status_json.h"

#include <ctype.h>

/* These stay text even when they look like a number. */
static bool is_text_field(struct kw_str name)
{
    static const char *const names[] = {"name",    "user",  "owner",       "rule",
                                        "pattern", "value", "policy_hash", "policy_file"};
    for (size_t i = 0; i < KW_COUNT(names); i++)
        if (kw_str_is(name, names[i]))
            return true;
    return false;
}

static json_t *scalar_of(struct kw_str name, struct kw_str text)
{
    json_t *number = !is_text_field(name) && text.len && isdigit((unsigned char)*text.ptr)
                         ? json_loadb(text.ptr, text.len, JSON_DECODE_ANY, NULL)
                         : NULL;
    if (number)
        return number;
    KW_SCOPED_BUF(bytes);
    kw_text_unescape(&bytes, text);
    return kw_json_bytes(kw_buf_str(&bytes));
}

static json_t *fields_of(struct kw_str text)
{
    json_t *row = json_object();
    while (text.len) {
        struct kw_str value = kw_str_cut(&text, ','), name = kw_str_cut(&value, '=');
        KW_SCOPED_BUF(key);
        if (kw_str_is(name, "key")) {
            kw_text_unescape(&key, value);
            kw_status_set_key(row, kw_buf_str(&key));
        } else {
            json_object_setn_new(row, name.ptr, name.len, scalar_of(name, value));
        }
    }
    return row;
}

static void add_line(json_t *status, struct kw_str line)
{
    struct kw_str name = kw_str_cut(&line, ':'), list = name;
    while (list.len && isdigit((unsigned char)list.ptr[list.len - 1]))
        list.len--;
    bool has_fields = memchr(line.ptr, '=', line.len);
    json_t *value = has_fields ? fields_of(line) : scalar_of(name, line);
    if (!has_fields || list.len == name.len) {
        json_object_setn_new(status, name.ptr, name.len, value);
        return;
    }
    if (kw_str_is(list, "origin")) { /* the rest of the hot key before it */
        const json_t *keys = json_object_get(status, "hotkey");
        json_t *key = json_array_get(keys, json_array_size(keys) - 1);
        json_object_update_new(key, value);
        kw_advise(KW_STR("hotkey"), key);
        return;
    }
    if (!json_object_getn(status, list.ptr, list.len))
        json_object_setn_new(status, list.ptr, list.len, json_array());
    kw_advise(list, value);
    json_array_append_new(json_object_getn(status, list.ptr, list.len), value);
}

json_t *kw_poll_once(struct kw_remote *proxy)
{
    KW_SCOPED_REPLY(reply) = KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("INFO"));
    if (!reply)
        return NULL;
    json_t *status = json_object();
    for (struct kw_str info = kw_remote_str(reply); info.len;) {
        struct kw_str line = kw_str_cut(&info, '\n');
        line = kw_str_cut(&line, '\r');
        if (line.len && *line.ptr != '#')
            add_line(status, line);
    }
    json_object_set_new(status, "notices", kw_notices(status));
    return status;
}
