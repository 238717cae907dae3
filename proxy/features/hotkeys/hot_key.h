/* One hot key on one worker, and what is being done about it. */
#pragma once

#include "proxy/conn/links/link.h"
#include "proxy/features/hotkeys/offload.h"

struct kw_hot_key {
    struct kw_heat_info info;
    struct kw_worker *worker;
    struct kw_offload *offload; /* or NULL */
    struct kw_hot_link *links;
    struct kw_usage usage;
    struct kw_backoff backoff;
    uint32_t gap_us; /* the delay of a link's batch, as worked out for the latest reader */
    bool split;
    bool read_in[2];         /* whether clients read it in RESP2, and in RESP3 */
    uint32_t ticks_off_plan; /* in a row, at which the plan was for another relief */
    double write_qps, share; /* through all workers */
    float local_qps;

    const struct kw_rule *rule; /* for the plan: the earliest in the policy among its readers' */
    uint64_t ruled_ms;
    const struct kw_rule *pool_rule; /* of the latest reader */
    uint64_t pool_id;

    struct kw_relief_status status;
    struct kw_hot_key *prev, *next;
};

/* Relieves a repeatable read of the key from a plain client, if it can. The later stages must be
 * ready for the request. */
enum kw_verdict kw_hot_key_read(struct kw_hot_key *hot_key, struct kw_request *request);

/* Sends such a read, which no later stage would change, once for all identical ones in a link's
 * batch, or returns KW_NEXT. With a `hot_key`, that batch may wait for more of its readers. */
enum kw_verdict kw_read_shared(struct kw_hot_key *hot_key, struct kw_request *request);

/* After a merge, under the lock: takes up newly hot keys, and publishes each one's status. */
void kw_hot_keys_sync(struct kw_hot *hot);

/* Then, without the lock: frees the keys that have cooled, and starts and ends offloads. */
void kw_hot_keys_tick(struct kw_hot *hot);

void kw_hot_keys_reconfigure(struct kw_worker *worker, const struct kw_config *old);
void kw_hot_keys_stop(struct kw_hot *hot);

enum kw_hot_link_use {
    KW_HOT_LINK_READ_RESP2,
    KW_HOT_LINK_READ_RESP3,
    KW_HOT_LINK_WATCH
};

/* Opened if need be; NULL if that fails. The offload is told before the link goes. */
struct kw_link *kw_hot_link_to(struct kw_hot_key *hot_key, struct kw_node *node,
                               enum kw_hot_link_use use);

/* Closes the links that are idle or hang. */
void kw_hot_links_tick(struct kw_hot_key *hot_key);

void kw_hot_links_close(struct kw_hot_key *hot_key);
