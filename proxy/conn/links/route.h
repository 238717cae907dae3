/* Gets commands to the right link, keeping each client's order, through redirects and reconnects.
 * Nothing that may have run is sent twice. */
#pragma once

#include "protocol/commands/command.h"
#include "proxy/conn/links/link.h"

enum kw_send_flag {
    KW_SEND_WRITES = 1 << 0,
    KW_SEND_MANY_KEYS = 1 << 1, /* so a Cluster may answer TRYAGAIN */
    KW_SEND_DEDICATED = 1 << 2, /* on a link that the client has to itself */
    KW_SEND_ASKING = 1 << 3,
    KW_SEND_BLOCKS = 1 << 4,
    KW_SEND_SCRIPT = 1 << 5,     /* its reply could be anything, even a made-up redirect */
    KW_SEND_EVERY_SLOT = 1 << 6, /* it may overtake no redirected command, whatever the slot */
    /* Its last reply is the client's next; if large, the waiter gets KW_REPLY_GONE_AHEAD. */
    KW_SEND_VERBATIM = 1 << 7,
    KW_SEND_UNTRUSTED = 1 << 8, /* to get one reply for each command; see proof.h */
    KW_SEND_CALL = 1 << 9,      /* one command, whose waiter can be answered out of turn */
};

#define KW_REPLY_GONE_AHEAD KW_STR("*0\r\n")

/* Commands that travel together. If a Cluster redirects one, all are sent again, so several must be
 * a transaction or be harmless to repeat. */
struct kw_backend_request {
    struct kw_str bytes;
    uint32_t replies;     /* 0 stands for 1 */
    int slot;             /* from kw_backend_slot, or KW_NO_SLOT */
    struct kw_node *node; /* if set, it goes there and follows no redirect */
    uint32_t flags;
};

/* Sends as the client, in order with its other commands, and never into its open transaction. The
 * waiter gets the replies end to end, or one error. */
void kw_route_outbound(struct kw_client *client, const struct kw_backend_request *outbound,
                       struct kw_waiter *waiter);

/* Sends on a pool's shared link, for no client. Two such backend requests may overtake each other
 * only when one is redirected. A NULL pool gets an out-of-memory error. */
void kw_route_as(struct kw_pool *pool, const struct kw_backend_request *outbound,
                 struct kw_waiter *waiter);

/* The link that the client's next command for this slot would be put on right now. NULL if that
 * command would have to wait, or join a transaction. */
struct kw_link *kw_route_link(struct kw_client *client, int slot);

/* Routes a read of one key like kw_route, but lets identical reads in one unsent batch go to Redis
 * once, where that keeps each client's order. A batch of nothing but such reads leaves no sooner
 * than `gap_us` after the one before it. */
void kw_route_shared(struct kw_client *client, const struct kw_call *call, struct kw_str key,
                     uint32_t gap_us, struct kw_waiter *to);

/* The end of the chain of stages: runs a session command, queues in the open transaction, fans out
 * over a Cluster, or sends. */
void kw_route(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* Sends a call as it is, with these KW_SEND_ flags. */
void kw_route_call(struct kw_client *client, const struct kw_call *call, uint32_t flags,
                   struct kw_waiter *to);
void kw_route_arguments(struct kw_client *client, const struct kw_str *argv, uint32_t argc,
                        struct kw_waiter *to);

/* The KW_SEND_ flags that follow from a command's own. */
static inline uint32_t kw_send_flags(uint32_t command_flags)
{
    return (command_flags & KW_WRITES ? KW_SEND_WRITES : 0) |
           (command_flags & KW_SCRIPT ? KW_SEND_SCRIPT : 0) |
           (command_flags & KW_UNTRUSTED ? KW_SEND_UNTRUSTED : 0);
}

/* Describes a call. Returns false if its keys are in several slots of a Cluster. */
bool kw_backend_request_of(const struct kw_worker *worker, const struct kw_call *call,
                           struct kw_backend_request *outbound);

#define KW_REPLY_CROSSSLOT KW_STR("-CROSSSLOT Keys in request don't hash to the same slot\r\n")
