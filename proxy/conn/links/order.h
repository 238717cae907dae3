/* Keeps each client's commands in order when they cannot all take one link: what would overtake
 * something in flight waits in the client's backlog, and so does what comes back unexecuted. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/conn/links/inflight.h"

enum {
    /* Redis may be set to drop a connection that sends more, and other clients would go with it. */
    KW_LARGEST_SHARED_REQUEST = 1024 * 1024
};

/* Puts an entry on its link, or in its client's backlog. `pool` is for one of no client. */
void kw_order_send(struct kw_pool *pool, struct kw_inflight *inflight, const char *bytes);

/* A huge command is not copied: its link gets the client's buffer, once no stage points into that.
 * Call after dispatching if order.wants_input is set. What followed the command stays in `in`. */
void kw_order_take_input(struct kw_client *client);

/* The link that an in-flight entry like this would take now, or NULL if it would wait or fail. */
struct kw_link *kw_order_link(struct kw_client *client, int slot, uint32_t flags);

/* Takes back an in-flight entry that has left `link` and did not run, to send it after a delay. */
void kw_order_take_back(struct kw_link *link, struct kw_inflight *inflight, const char *bytes,
                        uint64_t delay_us);

/* Records that an in-flight entry has run, in case an earlier one is waiting to be sent again. */
void kw_order_ran(const struct kw_inflight *inflight);

/* Moves what is unsent on a link to others, where that overtakes nothing. */
void kw_order_move_unsent(struct kw_link *link);

/* The tasks that work off a client's backlog, and the backend's, whose entries have no client. */
void kw_order_send_backlog(struct kw_task *task);
void kw_order_resend(struct kw_task *task);
