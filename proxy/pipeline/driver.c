#include "proxy/pipeline/driver.h"

#include "proxy/conn/clients/hooks.h"
#include "proxy/conn/session/session.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/pipeline/feature.h"
#include "proxy/pipeline/rights.h"

#include <assert.h>

#define STAGE_ROW(id, name) &kw_##name##_stage,
static const struct kw_stage *const stages[KW_STAGE_COUNT] = {KW_STAGES(STAGE_ROW)};

static void on_observed(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_observer *observer = KW_CONTAINER(waiter, struct kw_observer, waiter);
    KW_SCOPED_BUF(scratch);
    assert(observer->to);
    if ((reply = observer->see(observer, reply, &scratch)).ptr)
        kw_waiter_done(observer->to, reply);
    free(observer);
}

/* glibc's calloc passes by the thread's cache of small blocks, and gcc would turn malloc and memset
 * back into it. */
static void *new_zeroed(size_t size)
{
    void *bytes = malloc(size);
    if (bytes)
        explicit_bzero(bytes, size);
    return bytes;
}

static struct kw_observer *new_observer(struct kw_client *client, size_t size, kw_observer_fn *see)
{
    struct kw_observer *observer = new_zeroed(size);
    if (observer)
        *observer = (struct kw_observer){.waiter.done = on_observed, .client = client, .see = see};
    return observer;
}

void *kw_observer_new(struct kw_client *client, struct kw_waiter *to, size_t size,
                      kw_observer_fn *see)
{
    struct kw_observer *observer = new_observer(client, size, see);
    if (observer)
        observer->to = kw_client_reply_slot(client, to);
    return observer;
}

/* A request has no reply slot until it is taken, or it would wait for itself to fall idle. */
void *kw_request_observe(struct kw_request *request, size_t size, kw_observer_fn *see)
{
    struct kw_client *client = request->client;
    struct kw_observer *observer = request->taken ? kw_observer_new(client, request->to, size, see)
                                                  : new_observer(client, size, see);
    if (!observer)
        return NULL;
    if (!request->taken && !(observer->to = request->to))
        request->unconnected = observer;
    request->to = &observer->waiter;
    return observer;
}

/* Redis may be asked about the state, so the request must not then fail to wait for lack of memory.
 */
void *kw_request_state(struct kw_request *request, enum kw_stage_id stage, size_t size)
{
    struct kw_worker *worker = request->client->worker;
    if (!request->state[stage] &&
        (worker->spare_request || (worker->spare_request = malloc(sizeof *request))))
        request->state[stage] = new_zeroed(size);
    return request->state[stage];
}

void kw_request_rewrite(struct kw_request *request, struct kw_call *call)
{
    free(request->rewritten);
    request->call = request->rewritten = call;
}

inline struct kw_waiter *kw_request_take(struct kw_request *request)
{
    struct kw_client *client = request->client;
    if (request->taken)
        return request->to;
    request->taken = true;
    if (client->reply_mode == KW_REPLY_SKIP_NEXT)
        client->reply_mode = KW_REPLY_SKIP;
    struct kw_waiter *to =
        client->transaction ? kw_transaction_enter(client, request->original) : NULL;
    if (!request->unconnected)
        return request->to = to;
    request->unconnected->to = kw_client_reply_slot(client, to);
    request->unconnected = NULL;
    return request->to;
}

enum kw_verdict kw_request_answer(struct kw_request *request, struct kw_str reply)
{
    kw_client_answer(request->client, kw_request_take(request), reply);
    return KW_TAKEN;
}

static inline void release(struct kw_request *request)
{
    for (enum kw_stage_id stage = 0; stage < KW_STAGE_COUNT; stage++) {
        if (KW_LIKELY(!request->state[stage]))
            continue;
        if (stages[stage]->release)
            stages[stage]->release(request, request->state[stage]);
        free(request->state[stage]);
    }
    if (request->permission)
        kw_request_drop_permission(request);
    free(request->rewritten);
}

/* Closes what kw_request_take opened. */
static inline void finish(struct kw_request *request)
{
    struct kw_client *client = request->client;
    assert(request->taken);
    if (kw_transaction_is_queuing(client))
        kw_transaction_leave(client);
    if (client->reply_mode == KW_REPLY_SKIP)
        client->reply_mode = KW_REPLY_ON;
    release(request);
}

#define IF_IT_WANTS(id, name) \
    KW_UNLIKELY(from <= KW_STAGE_##id && kw_##name##_wants(client, call)) ? KW_STAGE_##id:

__attribute__((always_inline)) static inline enum kw_stage_id
first_to_want(enum kw_stage_id from, struct kw_client *client, const struct kw_call *call)
{
    return KW_STAGES(IF_IT_WANTS) KW_STAGE_COUNT;
}

/* Starts at a stage that wants the request. Returns false if one waits. */
static bool run_stages(struct kw_request *request)
{
    while (request->stage < KW_STAGE_COUNT) {
        const struct kw_stage *stage = stages[request->stage];
        if (!request->taken && stage->ready && !stage->ready(request))
            return false;
        enum kw_verdict verdict = stage->run(request);
        assert(verdict == KW_NEXT || request->taken == (verdict == KW_TAKEN));
        if (verdict != KW_NEXT)
            return verdict == KW_TAKEN;
        request->stage = first_to_want(request->stage + 1, request->client, request->call);
    }
    kw_route(request->client, request->call, kw_request_take(request));
    return true;
}

bool kw_request_ready_below(struct kw_request *request)
{
    for (enum kw_stage_id stage = request->stage + 1; stage < KW_STAGE_COUNT; stage++)
        if (!request->taken && stages[stage]->ready && !stages[stage]->ready(request))
            return false;
    return true;
}

void kw_send_below(enum kw_stage_id stage, struct kw_client *client, const struct kw_call *call,
                   struct kw_waiter *to)
{
    if ((stage = first_to_want(stage + 1, client, call)) == KW_STAGE_COUNT)
        return kw_route(client, call, to);
    struct kw_request request = kw_request_retaken(stage, client, call, to);
    if (client->request && client->request->taken)
        request.parent = client->request;
    run_stages(&request);
    release(&request);
}

bool kw_passes_below(enum kw_stage_id stage, const struct kw_client *client,
                     const struct kw_call *call)
{
    while (++stage < KW_STAGE_COUNT)
        if (stages[stage]->passes && !stages[stage]->passes(client, call))
            return false;
    return true;
}

void kw_bypass_below(enum kw_stage_id stage, struct kw_client *client, const struct kw_call *call)
{
    while (++stage < KW_STAGE_COUNT)
        if (stages[stage]->on_bypass)
            stages[stage]->on_bypass(client, call);
}

static void abandon(struct kw_request *request)
{
    if (request->unconnected) {
        request->unconnected->to = &kw_ignore;
        kw_waiter_done(request->to, KW_REPLY_UNREACHABLE);
    }
    release(request);
}

/* A command that waits stays in the client's input, and is framed again when it is next offered. */
__attribute__((noinline)) static bool start(struct kw_client *client, const struct kw_call *call,
                                            enum kw_stage_id stage)
{
    struct kw_request request = {client, call, call, .stage = stage};
    if (client->request) {
        request = *client->request;
        request.waited = true;
        request.original = call;
        request.call = request.rewritten ? request.rewritten : call;
    }
    struct kw_request *waiting = client->request;
    client->request = &request;
    bool ended = run_stages(&request);
    client->request = waiting;
    if (ended) {
        finish(&request);
        free(client->request);
        client->request = NULL;
        return true;
    }
    if (!client->request) {
        client->request = client->worker->spare_request;
        client->worker->spare_request = NULL;
    }
    if (client->request || (client->request = malloc(sizeof request))) {
        *client->request = request;
        /* A question can fail before the stage has said that it waits, and then nothing else would
         * wake the client. */
        if (!client->holds && !client->barriers && kw_client_idle(client))
            kw_task_defer(client->worker, &client->resume);
    } else {
        abandon(&request);
        kw_client_close(client);
    }
    return false;
}

/* For a client in a transaction or the like, or a command about its connection. */
__attribute__((noinline)) static bool start_in_session(struct kw_client *client,
                                                       struct kw_call *call)
{
    if (!kw_session_ready(client, call))
        return false;
    struct kw_link *link = client->request ? NULL : kw_session_bypass(client, call);
    if (!link)
        return start(client, call, client->request ? 0 : first_to_want(0, client, call));
    struct kw_request request = {client, call, call, .stage = KW_STAGE_COUNT};
    kw_link_send(link, client, call->raw, 1,
                 kw_client_reply_slot(client, kw_request_take(&request)));
    finish(&request);
    return true;
}

bool kw_drive(struct kw_client *client, struct kw_call *call)
{
    if (!kw_barriers_admit(client, call))
        return false;
    if (KW_UNLIKELY(call->command->flags & KW_SESSION || !kw_client_is_plain(client) ||
                    client->reply_mode != KW_REPLY_ON || client->request))
        return start_in_session(client, call);
    enum kw_stage_id stage = first_to_want(0, client, call);
    if (KW_UNLIKELY(stage < KW_STAGE_COUNT))
        return start(client, call, stage);
    kw_route(client, call, NULL);
    return true;
}

void kw_drive_refusal(struct kw_client *client, const struct kw_call *call, struct kw_str reply)
{
    struct kw_request request = {client, call, call, .stage = KW_STAGE_COUNT};
    kw_request_answer(&request, reply);
    finish(&request);
}

void kw_drive_partial(struct kw_partial *partial)
{
    for (enum kw_stage_id stage = 0; stage < KW_STAGE_COUNT; stage++)
        if (stages[stage]->on_partial)
            stages[stage]->on_partial(partial);
}

void kw_stages_notice(struct kw_notice *notice)
{
    for (enum kw_stage_id stage = 0; stage < KW_STAGE_COUNT; stage++)
        if (stages[stage]->on_notice)
            stages[stage]->on_notice(notice);
}

struct kw_str kw_stages_rewrite(const struct kw_marked *marked, struct kw_buf *out)
{
    for (enum kw_stage_id stage = 0; stage < KW_STAGE_COUNT; stage++)
        if (stages[stage]->on_marked)
            return stages[stage]->on_marked(marked, out);
    return marked->reply;
}

void kw_client_leave(struct kw_client *client)
{
    assert(!client->barriers);
    if (client->request)
        abandon(client->request);
    free(client->request);
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++)
        if ((*feature)->leave)
            (*feature)->leave(client);
}

void kw_event_publish(const struct kw_event *event)
{
    for (const struct kw_feature *const *feature = kw_features; *feature; feature++)
        if ((*feature)->on_event)
            (*feature)->on_event(event);
}
