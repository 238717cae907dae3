#include "policy/layout/exposure.h"

#include "policy/layout/names.h"
#include "policy/rules/acl.h"
#include "policy/rules/glob.h"
#include "policy/rules/search_index.h"
#include "protocol/write.h"

/* Spares nearly every pattern the comparison with each bucket. */
static bool starts_alike(struct kw_str pattern, struct kw_str name)
{
    for (int byte; pattern.len && name.len && (byte = kw_glob_take(&pattern)) >= 0;
         name = kw_str_skip(name, 1))
        if (byte != (unsigned char)name.ptr[0])
            return false;
    return true;
}

static bool reaches_a_piece(const struct kw_exposure *exposure, struct kw_str pattern)
{
    struct kw_str prefix = kw_buf_str(&exposure->prefix);
    KW_SCOPED_BUF(name);
    kw_buf_add(&name, prefix);
    kw_buf_add(&name, KW_STR("owner"));
    for (uint32_t index = 0; index <= exposure->buckets && starts_alike(pattern, prefix); index++) {
        if (name.failed || kw_glob_match(pattern, kw_buf_str(&name)))
            return true;
        name.tail = prefix.len;
        kw_buf_printf(&name, "%u", index);
    }
    return false;
}

static void check_logins(struct kw_exposure *exposure, struct kw_str reply)
{
    struct kw_acl_walk walk = kw_acl_walk_of(reply);
    for (struct kw_str pattern; (pattern = kw_acl_next_non_matching(&walk, exposure->key)).len;) {
        if (reaches_a_piece(exposure, pattern)) {
            kw_buf_printf(&exposure->why, "the ACL pattern ~");
            kw_buf_add_escaped(&exposure->why, pattern);
            return kw_buf_printf(&exposure->why, " matches a bucket of it and not the key");
        }
    }
}

static void check_indexes(struct kw_exposure *exposure, struct kw_str replies)
{
    struct kw_str index = kw_search_index_covering(replies, exposure->key);
    if (!index.len)
        index = kw_search_index_covering(replies, kw_buf_str(&exposure->prefix));
    if (index.len) {
        kw_buf_printf(&exposure->why, "the search index ");
        kw_buf_add_escaped(&exposure->why, index);
        kw_buf_printf(&exposure->why, " would index its buckets in its place");
    } else if (kw_first_error(replies).len) {
        exposure->refused = "FT.INFO";
    }
}

static bool is_refusal(struct kw_str reply)
{
    return kw_reply_is_error(reply) && !kw_reply_is_unknown_command(reply);
}

void kw_exposure_start(struct kw_exposure *exposure, struct kw_str key, struct kw_str generation,
                       uint32_t buckets, bool is_hash)
{
    kw_exposure_free(exposure);
    *exposure = (struct kw_exposure){.key = key, .buckets = buckets, .is_hash = is_hash};
    kw_stem_of(&exposure->prefix, key);
    kw_buf_add(&exposure->prefix, generation);
    kw_buf_add(&exposure->prefix, KW_STR(":"));
}

uint32_t kw_exposure_step(struct kw_exposure *exposure, struct kw_str replies, struct kw_buf *out)
{
    if (!exposure->asked++) {
        KW_WRITE_COMMAND(out, KW_STR("ACL"), KW_STR("LIST"));
        if (exposure->is_hash)
            kw_search_index_ask_names(out);
        return 1 + exposure->is_hash;
    }
    if (exposure->asked > 2) {
        check_indexes(exposure, replies);
        return 0;
    }
    struct kw_str users = kw_value_next(&replies).raw;
    check_logins(exposure, users);
    exposure->refused = is_refusal(users) ? "ACL LIST" : is_refusal(replies) ? "FT._LIST" : NULL;
    return kw_buf_len(&exposure->why) ? 0 : kw_search_index_ask_definitions(out, replies);
}

bool kw_exposure_forbids(struct kw_exposure *exposure, bool force)
{
    if (!kw_buf_len(&exposure->why) && exposure->refused && !force)
        kw_buf_printf(&exposure->why,
                      "the proxy's login could not run %s, which tells what would see its "
                      "buckets; --force splits it anyway",
                      exposure->refused);
    return kw_buf_len(&exposure->why) || exposure->why.failed || exposure->prefix.failed;
}

void kw_exposure_free(struct kw_exposure *exposure)
{
    kw_buf_free(&exposure->prefix);
    kw_buf_free(&exposure->why);
    *exposure = (struct kw_exposure){0};
}
