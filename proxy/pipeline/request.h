/* One command on its way through the stages. It exists only once a stage wants the command, and is
 * on the heap only if it has to wait, so a plain GET allocates nothing. It ends when the command
 * has been answered, taken or routed; what needs the reply is an observer.
 *
 * In a transaction, what is sent before `run` returns is queued, and the reply is its element of
 * EXEC's, or KW_REPLY_ABORTED: do not hold the client for it. */
#pragma once

#include "proxy/conn/clients/client.h"
#include "proxy/pipeline/stage.h"

struct kw_observer;

/* Returns the reply to pass on, which may be in `scratch`. With a NULL ptr it passes on none, and
 * must see to it that observer->to gets one. The observer is freed afterwards. If the client goes
 * while the request waits, the reply is KW_REPLY_UNREACHABLE. */
typedef struct kw_str kw_observer_fn(struct kw_observer *observer, struct kw_str reply,
                                     struct kw_buf *scratch);

/* Sees a reply on its way to the client. Put it first in a larger struct to keep more. */
struct kw_observer {
    struct kw_waiter waiter;
    struct kw_waiter *to;
    struct kw_client *client; /* valid until the reply has been passed on */
    kw_observer_fn *see;
};

struct kw_request {
    struct kw_client *client;
    const struct kw_call *original, *call; /* as sent; as rewritten so far. Valid during a hook */
    enum kw_stage_id stage;
    struct kw_request *parent; /* the one that a stage has just taken in order to send this */
    bool waited;

    /* The driver's. */
    bool taken;
    struct kw_call *rewritten;
    struct kw_waiter *to;
    struct kw_observer *unconnected;        /* the first observer, until the request is taken */
    struct kw_permission_check *permission; /* see rights.h */
    void *state[KW_STAGE_COUNT];
};

/* The stage's own state for this request: `size` bytes, zeroed at first. NULL if memory has run
 * out.
 */
void *kw_request_state(struct kw_request *request, enum kw_stage_id stage, size_t size);

/* Later stages see this call instead. It is from kw_call_new, and becomes the request's. */
void kw_request_rewrite(struct kw_request *request, struct kw_call *call);

/* Returns `size` zeroed bytes with an observer at their start, or NULL if memory has run out.
 * Observers see the reply in the reverse order of the stages. */
void *kw_request_observe(struct kw_request *request, size_t size, kw_observer_fn *see);

/* The same in front of a waiter, for a command that is already taken: send it with the observer's
 * `waiter`. `to` may be NULL, as below. */
void *kw_observer_new(struct kw_client *client, struct kw_waiter *to, size_t size,
                      kw_observer_fn *see);

/* Gives the reply now. In a transaction an error is a queueing error, and aborts it. */
enum kw_verdict kw_request_answer(struct kw_request *request, struct kw_str reply);

/* Whether every later stage could run the call now. If not, return KW_WAIT. A stage asks this
 * before it takes a request in order to send it, or others in its stead, with kw_send_below. */
bool kw_request_ready_below(struct kw_request *request);

/* Makes the reply the stage's to give, and returns the waiter for it. That is NULL for "the
 * client's next reply", which is the fast path, so pass it along as it is when you can. To answer
 * after `run` has returned, turn it into a waiter with kw_client_reply_slot first. */
struct kw_waiter *kw_request_take(struct kw_request *request);

/* Passes a call through the stages after this one, none of which may wait. What is sent after `run`
 * has returned keeps the client's order only behind a barrier or a hold. */
void kw_send_below(enum kw_stage_id stage, struct kw_client *client, const struct kw_call *call,
                   struct kw_waiter *to);

/* A request for a call that the stage has taken earlier, so that it can observe the reply too. It
 * must get no state, and its stage sends it on. */
static inline struct kw_request kw_request_retaken(enum kw_stage_id stage, struct kw_client *client,
                                                   const struct kw_call *call, struct kw_waiter *to)
{
    return (struct kw_request){client, call, call, stage, .taken = true, .to = to};
}

/* Whether every earlier command of the client has its reply. */
static inline bool kw_request_is_first(const struct kw_request *request)
{
    const struct kw_client *client = request->client;
    return client->pending == (request->taken && request->to) && !client->order.in_flight &&
           !client->order.backlog.first;
}

/* Whether the stages after this one would pass this read of one key on as it is. */
bool kw_passes_below(enum kw_stage_id stage, const struct kw_client *client,
                     const struct kw_call *call);

/* Tells those stages of a write that goes to Redis past them. */
void kw_bypass_below(enum kw_stage_id stage, struct kw_client *client, const struct kw_call *call);
