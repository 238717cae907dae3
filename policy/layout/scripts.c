#include "policy/layout/scripts.h"

#include "policy/layout/names.h"
#include "protocol/reply.h"

void kw_script_start(struct kw_buf *out, const struct kw_script *script, size_t keys,
                     size_t arguments)
{
    kw_write_array(out, 3 + keys + arguments);
    kw_write_word(out, script->writes ? "EVAL" : "EVAL_RO");
    kw_write_bulk(out, script->body);
    kw_write_bulk_int(out, (int64_t)keys);
}

void kw_script_on_key(struct kw_buf *out, const struct kw_script *script, struct kw_str key,
                      size_t arguments)
{
    kw_script_start(out, script, 2, arguments);
    kw_script_add_key(out, key);
}

void kw_script_add_key(struct kw_buf *out, struct kw_str key)
{
    KW_SCOPED_BUF(stem);
    kw_stem_of(&stem, key);
    kw_write_bulk(out, key);
    kw_write_bulk(out, kw_buf_str(&stem));
    out->failed |= stem.failed;
}

bool kw_script_is_ours(struct kw_str text_or_sha1)
{
    return kw_str_starts(text_or_sha1, KW_STR("--" KW_HIDDEN_MARK)) ||
           kw_str_is(text_or_sha1, kw_script_elements.sha1) ||
           kw_str_is(text_or_sha1, kw_script_any_form.sha1);
}

bool kw_script_may_run_elsewhere(struct kw_str reply)
{
    return kw_reply_has_code(reply, "MOVED") || kw_reply_has_code(reply, "ASK") ||
           kw_reply_has_code(reply, "TRYAGAIN") || kw_reply_has_code(reply, "CLUSTERDOWN") ||
           kw_reply_has_code(reply, "UNREACHABLE");
}

bool kw_script_was_denied(struct kw_str reply)
{
    return kw_reply_is_error(reply) &&
           (kw_reply_has_code(reply, "NOPERM") ||
            kw_str_starts(reply, KW_STR("-ERR The user executing the script can't")) ||
            kw_str_starts(reply, KW_STR("-ERR ACL failure in script")));
}
