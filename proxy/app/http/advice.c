/* The sentences of advice that the status page and `top` show. */
#include "proxy/app/http/status_json.h"

#include "conf/text.h"

#include <ctype.h>
#include <math.h>

enum {
    LONGEST_ESCAPED_KEY = 100
};

/* Commands get pasted into a shell, where only a plain key is sure to mean itself. */
static const char *pasteable_key(const json_t *row)
{
    const char *key = kw_json_text(row, "key");
    bool plain = isalnum((unsigned char)*key) && !strcmp(key, kw_json_text(row, "key_id"));
    for (const char *at = key; plain && *at; at++)
        plain = isalnum((unsigned char)*at) || strchr(":_-./@{}", *at);
    return plain && !strstr(key, "..") ? key : "KEY";
}

static bool has(const json_t *row, const char *name, const char *value)
{
    return !strcmp(kw_json_text(row, name), value);
}

static void advise_on_heat(struct kw_buf *out, const json_t *row)
{
    const char *reason = kw_json_text(row, "reason");
    if (*reason)
        kw_buf_printf(out, "%c%s. ", toupper((unsigned char)*reason), reason + 1);
    kw_buf_printf(out, "To shed load: keyweir override %s rate=%.0f/s --for 30m",
                  pasteable_key(row), KW_MAX(kw_json_number(row, "qps") / 2, 1));
}

static void advise_on_size(struct kw_buf *out, const json_t *row)
{
    if (has(row, "type", "hash") || has(row, "type", "set"))
        kw_buf_printf(out, "To spread it over small keys: keyweir split");
    else if (has(row, "type", "string"))
        kw_buf_printf(out, "Store less, or set compress in its rule. To drop it: keyweir delete");
    else if (has(row, "type", "list"))
        kw_buf_printf(out, "To drop old entries, add --keep N, and --oldest head if RPUSH fills it "
                           "or --oldest tail if LPUSH does, to: keyweir trim");
    else
        kw_buf_printf(out, "To drop old entries, add --keep N to: keyweir trim");
    const char *escaped = kw_json_text(row, "key_id"); /* which has no quote */
    if (strcmp(pasteable_key(row), "KEY") != 0 || strlen(escaped) > LONGEST_ESCAPED_KEY)
        kw_buf_printf(out, " %s", pasteable_key(row));
    else if (*escaped == '-')
        kw_buf_printf(out, " --escaped '\\x2d%s'", escaped + 1);
    else
        kw_buf_printf(out, " --escaped '%s'", escaped);
    if (kw_json_number(row, "db"))
        kw_buf_printf(out, " --db %.0f", kw_json_number(row, "db"));
}

static void advise_on_refusal(struct kw_buf *out, const json_t *row)
{
    if (kw_json_number(row, "refused"))
        kw_buf_printf(out, "To let it pass for now: keyweir override %s %s=off --for 30m",
                      pasteable_key(row), kw_json_text(row, "limit"));
    else
        kw_buf_printf(out, "Nothing was refused. For limits that fit the traffic: keyweir report");
}

void kw_advise(struct kw_str list, json_t *row)
{
    KW_SCOPED_BUF(advice);
    if (kw_str_is(list, "hotkey"))
        advise_on_heat(&advice, row);
    else if (kw_str_is(list, "bigkey"))
        advise_on_size(&advice, row);
    else if (kw_str_is(list, "rejected_key"))
        advise_on_refusal(&advice, row);
    if (kw_buf_len(&advice))
        json_object_set_new(row, "advice", json_string(kw_text_of(&advice)));
}

json_t *kw_notices(const json_t *status)
{
    json_t *notices = json_array(), *row;
    size_t i;
    json_array_foreach (json_object_get(status, "node"), i, row)
        if (has(row, "state", "down"))
            json_array_append_new(notices, json_sprintf("Redis at %s cannot be reached.",
                                                        kw_json_text(row, "address")));
    if (has(status, "last_reload_status", "failed"))
        json_array_append_new(notices, json_sprintf("The old policy is still in force: %s",
                                                    kw_json_text(status, "last_reload_error")));
    if (!has(status, "restart_needed", ""))
        json_array_append_new(notices, json_sprintf("A restart is needed to change %s.",
                                                    kw_json_text(status, "restart_needed")));
    json_array_foreach (json_object_get(status, "override"), i, row)
        json_array_append_new(notices,
                              json_sprintf("Override: %s=%s for %s, another %.0f min.",
                                           kw_json_text(row, "option"), kw_json_text(row, "value"),
                                           kw_json_text(row, "pattern"),
                                           ceil(kw_json_number(row, "ttl") / 60)));
    return notices;
}
