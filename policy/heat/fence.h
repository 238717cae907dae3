/* The commands that prove a key unchanged, and what their replies mean.
 *
 * A watch starts CLIENT TRACKING on the key. A fence is a later PTTL on the same link: Redis
 * announces any change before it replies. Three changes escape that:
 *
 *   - an expiry that the fence itself triggers is announced late, but shows in its reply;
 *   - SWAPDB is never announced, but it breaks a WATCH, which shows in CLIENT INFO;
 *   - a hash field's TTL lapses in silence, so a hash that may have one gets no offload.
 */
#pragma once

#include "protocol/buf.h"
#include "protocol/commands/command.h"

struct kw_watch {
    struct kw_str key;
    bool clustered; /* a Cluster has no SWAPDB */
    /* From the reply: */
    bool exists;
    enum kw_key_type type; /* KW_TYPE_ANY for a module's too */
};

/* Each function that writes commands returns how many. Their spelling keeps them out of MONITOR. */

uint32_t kw_watch_write(struct kw_buf *out, const struct kw_watch *watch);

/* Returns the first error among the replies, or nothing. */
struct kw_str kw_watch_read(struct kw_watch *watch, struct kw_str replies);

uint32_t kw_fence_write(struct kw_buf *out, const struct kw_watch *watch);

/* Takes the fence's replies off the front. If it held, *ttl_ms is the key's, or negative. */
KW_MUST_CHECK bool kw_fence_held(const struct kw_watch *watch, struct kw_str *replies,
                                 int64_t *ttl_ms);

uint32_t kw_field_ttls_write(struct kw_buf *out, struct kw_str key);
bool kw_field_ttls_possible(struct kw_str replies, uint32_t db);

/* A place in a primary's stream of writes. */
struct kw_offset {
    char stream[48];
    int64_t bytes;
};

/* From INFO replication. */
KW_MUST_CHECK bool kw_offset_read(struct kw_offset *offset, struct kw_str info);

/* Takes the next replica that is online off the front of INFO replication. */
KW_MUST_CHECK bool kw_replica_next(struct kw_str *info, struct kw_str *host, int *port);

/* A replica that has passed the offset at which a watch began holds the watched value. From then on
 * a WATCH on its link shows any change there, be it a resync or a write of its own. */
uint32_t kw_replica_probe_write(struct kw_buf *out, const struct kw_watch *watch);
bool kw_replica_is_ready(struct kw_str replies, const struct kw_offset *offset);

/* Follows reads of a copy or a replica, to show that it was still there when they ran.
 * `with_watch` is for a replica, whose link has a WATCH. */
uint32_t kw_source_check_write(struct kw_buf *out, struct kw_str key, bool with_watch);
bool kw_source_check_passed(struct kw_str replies, bool with_watch);
