/* What would see a key's buckets without seeing the key: a login's ACL, or a search index. */
#pragma once

#include "protocol/buf.h"

struct kw_exposure {
    struct kw_str key;
    struct kw_buf prefix; /* of the layout that it is to have */
    uint32_t buckets;
    bool is_hash;

    struct kw_buf why;   /* the key must not be split; empty if nothing was found */
    const char *refused; /* a command that Redis would not answer, or NULL */
    unsigned asked;
};

/* For a layout of this generation. The key is borrowed. */
void kw_exposure_start(struct kw_exposure *exposure, struct kw_str key, struct kw_str generation,
                       uint32_t buckets, bool is_hash);

/* Takes in the replies to the commands that it wrote last, if any, and writes the next ones for the
 * key's node. Returns how many, or 0 once it knows. */
uint32_t kw_exposure_step(struct kw_exposure *exposure, struct kw_str replies, struct kw_buf *out);

/* Returns true if the key must not be split, with the reason in `why`. `force` overrules a doubt.
 */
bool kw_exposure_forbids(struct kw_exposure *exposure, bool force);

void kw_exposure_free(struct kw_exposure *exposure);
