/* The search module indexes every hash whose name has one of an index's prefixes, so it would also
 * index the hashes that the proxy makes under such names. All replies are RESP2. */
#pragma once

#include "protocol/buf.h"

/* Writes one command. A server without the module does not know it. */
void kw_search_index_ask_names(struct kw_buf *out);

/* Writes a command for each index in the reply to that, and returns how many. */
uint32_t kw_search_index_ask_definitions(struct kw_buf *out, struct kw_str names);

/* From the replies to those: an index that covers a hash of this name, or nothing. */
struct kw_str kw_search_index_covering(struct kw_str definitions, struct kw_str name);
