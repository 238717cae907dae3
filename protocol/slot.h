/* Redis Cluster's key slots, and names for the proxy's own keys that fall in a chosen one. */
#pragma once

#include "protocol/buf.h"

enum {
    KW_SLOTS = 16384
};

/* Every key that the proxy stores for itself has this in its name, and clients never see one. */
#define KW_HIDDEN_MARK ":~keyweir~:"

static inline bool kw_name_is_hidden(struct kw_str name)
{
    return kw_str_contains(name, KW_STR(KW_HIDDEN_MARK));
}

uint16_t kw_key_slot(struct kw_str key);

/* Appends a few bytes to a name so that it falls in `slot` whatever is appended afterwards.
 * Returns false, adding nothing, if the name has a hash tag for another slot or an empty one. */
KW_MUST_CHECK bool kw_name_pin(struct kw_buf *name, uint16_t slot);
