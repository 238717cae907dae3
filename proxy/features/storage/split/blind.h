/* Until a worker has read a db's registry once, any key there may be split or compressed. */
#pragma once

#include "proxy/features/storage/split/lease.h"

/* Whether commands are let go although Redis has yet to answer that first read. */
static inline bool kw_lease_is_blind(const struct kw_lease *lease)
{
    return !lease->ever_read && !lease->own_login_denied &&
           (lease->pool || kw_buf_len(&lease->outage));
}

/* Answers a command that might otherwise get a wrong reply. A marker is found by its WRONGTYPE. */
bool kw_blind_takes(struct kw_client *client, const struct kw_call *call,
                    const struct kw_lease *lease, struct kw_waiter *to);
