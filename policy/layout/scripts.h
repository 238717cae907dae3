/* The scripts that run in Redis. Each file in lua/ gives its arguments and reply, and embed.py says
 * which parts make up a script. */
#pragma once

#include "protocol/write.h"

struct kw_script {
    struct kw_str body;
    const char *sha1;
    bool writes;
};

extern const struct kw_script kw_script_elements, kw_script_any_form;
extern const struct kw_script kw_script_prepare, kw_script_inspect, kw_script_page, kw_script_begin,
    kw_script_step, kw_script_steer, kw_script_reclaim, kw_script_audit, kw_script_repair;
extern const struct kw_script kw_script_plain, kw_script_plain_read;
extern const struct kw_script kw_script_register, kw_script_unregister, kw_script_turn,
    kw_script_rights, kw_script_unite;

/* Writes a call up to its keys; `keys` and then `arguments` bulk strings must follow. */
void kw_script_start(struct kw_buf *out, const struct kw_script *script, size_t keys,
                     size_t arguments);

/* Writes a call on one key, with the key and its stem; the arguments must follow. */
void kw_script_on_key(struct kw_buf *out, const struct kw_script *script, struct kw_str key,
                      size_t arguments);

/* Writes a key and its stem. Declaring the stem, which never exists, makes a Cluster answer
 * TRYAGAIN for as long as the key's buckets may be on two nodes. */
void kw_script_add_key(struct kw_buf *out, struct kw_str key);

/* Whether this is the text of any of keyweir's scripts, or the SHA1 of one that carries commands.
 */
bool kw_script_is_ours(struct kw_str text_or_sha1);

/* Whether an error says that the script did not run, but may elsewhere or later. */
bool kw_script_may_run_elsewhere(struct kw_str reply);

/* Whether an error, from a script or in its reply, says that the login lacks a right. */
bool kw_script_was_denied(struct kw_str reply);
