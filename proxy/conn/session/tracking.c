/* Client-side caching. Redis does the tracking, on the client's dedicated link; the proxy only
 * translates the id in REDIRECT between its client and that client's link. */
#include "protocol/hidden.h"
#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/local_command.h"

#include <stdio.h>

enum {
    RETRY_US = 1000,
    MOST_TRIES = 2000
};

struct tracking {
    struct kw_local_command local;
    uint32_t id_at; /* among the arguments; 0 without REDIRECT */
    int64_t target, redis_id;
    bool found;
    unsigned tries;
    struct kw_broadcast broadcast;
    struct kw_task retry;
};

/* Copies a frame whose one integer, at its top level, may be the redirect's id in Redis. */
static void translate(const struct kw_client *client, struct kw_str frame, struct kw_buf *out)
{
    const struct kw_session *session = client->session;
    struct kw_value value = kw_value_of(frame);
    for (struct kw_str items = value.items; value.type && value.type != ':';)
        value = kw_value_next(&items);
    if (!value.type || !session || !session->redirect_id ||
        value.number != session->redirect_redis_id) {
        kw_buf_add(out, frame);
        return;
    }
    kw_buf_add(out, (struct kw_str){frame.ptr, (size_t)(value.raw.ptr - frame.ptr)});
    kw_write_int(out, (int64_t)session->redirect_id);
    kw_buf_add(out, kw_str_skip(frame, (size_t)(value.raw.ptr - frame.ptr) + value.raw.len));
}

/* An invalidation must not overtake the reply whose value it voids. */
void kw_tracking_push(struct kw_client *client, struct kw_str frame)
{
    KW_SCOPED_BUF(visible);
    if (!(frame = kw_invalidation_visible(frame, &visible)).len)
        return;
    KW_SCOPED_BUF(out);
    translate(client, frame, &out);
    if (out.failed)
        kw_client_close(client);
    else
        kw_client_push(client, kw_buf_str(&out), !client->modes.blocked);
}

static void on_query_answered(struct kw_local_command *local, struct kw_str reply)
{
    KW_SCOPED_BUF(out);
    translate(local->client, reply, &out);
    kw_local_command_finish(local, kw_written(&out));
}

void kw_run_tracking_query(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to)
{
    struct kw_local_command *local =
        kw_local_command_new(client, call, to, sizeof *local, on_query_answered);
    if (local)
        kw_route_call(client, call, 0, &local->waiter);
}

/* On a Cluster every node hears it, and only one gets the next command. A stray YES costs a
 * needless invalidation; a stray NO would cost a needed one. */
void kw_run_caching(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    if (!client->worker->backend->clustered || !client->modes.tracking || client->transaction)
        kw_route_call(client, call, 0, to);
    else if (kw_str_is(call->argv[2], "no"))
        kw_client_answer(client, to, KW_REPLY_OK);
    else
        kw_fanout_to_all(client, call, KW_SEND_DEDICATED, to);
}

static void on_set(struct kw_local_command *local, struct kw_str reply)
{
    struct tracking *tracking = (struct tracking *)local;
    struct kw_client *client = local->client;
    /* Redis remembers what a connection has read, even after tracking is switched off. */
    for (struct kw_link *link = client->dedicated; link; link = link->next_peer)
        link->dirty = true;
    if (!kw_reply_is_error(reply)) {
        client->modes.tracking = kw_str_is(local->call->argv[2], "on");
        client->session->redirect_id = tracking->found ? (uint64_t)tracking->target : 0;
        client->session->redirect_redis_id = tracking->redis_id;
    }
    kw_local_command_finish(local, reply);
}

static void send_translated(struct tracking *tracking)
{
    struct kw_local_command *local = &tracking->local;
    char id[24];
    snprintf(id, sizeof id, "%lld", (long long)tracking->redis_id);
    struct kw_call *call = kw_call_changed(local->call, tracking->id_at,
                                           tracking->redis_id ? kw_str_of(id) : KW_NOBODY);
    if (call)
        kw_stateful_send(local, call);
    else
        kw_local_command_finish(local, KW_REPLY_NO_MEMORY);
    free(call);
}

/* Gives the target a dedicated link for good. Its id is known once that has connected. */
static void pin_target(struct kw_broadcast *broadcast, struct kw_worker *worker)
{
    struct tracking *tracking = KW_CONTAINER(broadcast, struct tracking, broadcast);
    struct kw_client *target = kw_client_find(worker, (uint64_t)tracking->target);
    if (!target || target->auth != KW_AUTH_OK || target->state != KW_CLIENT_OPEN)
        return;
    tracking->found = true;
    if (target->dedicated)
        tracking->redis_id = target->dedicated->redis_id;
    else if (!target->modes.redirect_target)
        kw_route_outbound(target,
                          &(struct kw_backend_request){KW_STR("*1\r\n$4\r\npinG\r\n"), 1,
                                                       KW_NO_SLOT, NULL, KW_SEND_DEDICATED},
                          &kw_ignore);
    target->modes.redirect_target = true;
}

static void after_broadcast(struct kw_broadcast *broadcast)
{
    struct tracking *tracking = KW_CONTAINER(broadcast, struct tracking, broadcast);
    if (tracking->found && !tracking->redis_id && ++tracking->tries < MOST_TRIES &&
        !broadcast->origin->stopping)
        kw_task_after(broadcast->origin, &tracking->retry, RETRY_US);
    else
        send_translated(tracking);
}

static void look_for_target(struct kw_task *task)
{
    struct tracking *tracking = KW_CONTAINER(task, struct tracking, retry);
    tracking->found = false;
    tracking->broadcast = (struct kw_broadcast){.visit = pin_target, .done = after_broadcast};
    kw_broadcast_start(&tracking->broadcast, tracking->local.client->worker);
}

static uint32_t find_redirect_id(const struct kw_call *call)
{
    for (uint32_t i = 3; i + 1 < call->argc; i++) {
        if (kw_str_is(call->argv[i], "redirect"))
            return i + 1;
        i += kw_str_is(call->argv[i], "prefix");
    }
    return 0;
}

void kw_run_tracking(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    uint32_t id_at = find_redirect_id(call);
    if (id_at && (client->transaction || client->worker->backend->clustered)) {
        kw_client_answer(client, to,
                         KW_STR("-UNSUPPORTED keyweir cannot REDIRECT inside MULTI or on a "
                                "Cluster; use RESP3 without REDIRECT\r\n"));
        return;
    }
    struct tracking *tracking = kw_local_command_held(client, call, to, sizeof *tracking, on_set);
    if (!tracking)
        return;
    tracking->id_at = id_at;
    tracking->retry.run = look_for_target;
    if (!kw_session_of(client))
        kw_local_command_finish(&tracking->local, KW_REPLY_NO_MEMORY);
    else if (id_at && kw_str_to_int(call->argv[id_at], &tracking->target))
        look_for_target(&tracking->retry);
    else
        kw_stateful_send(&tracking->local, call);
}
