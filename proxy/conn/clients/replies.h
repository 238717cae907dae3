/* A client's replies, in the order of its commands. Direct replies come first, from one link. Each
 * later one has a reply slot, which keeps it until all before it have been written. */
#pragma once

#include "proxy/conn/clients/client.h"

enum {
    KW_OUTPUT_PAUSE = 32 * 1024 * 1024
};

/* Whether it has left so much unread that its commands must wait. A client may write a whole
 * pipeline before it reads, so the allowance grows with the input that would otherwise pile up. */
static inline bool kw_client_is_congested(const struct kw_client *client)
{
    return kw_buf_len(&client->out) >= KW_OUTPUT_PAUSE + kw_buf_len(&client->in);
}

static inline bool kw_client_takes_direct(const struct kw_client *client,
                                          const struct kw_waiter *to)
{
    return !to && !client->reply_slots && client->reply_mode == KW_REPLY_ON;
}

/* Counts one more direct reply. */
static inline void kw_client_expect(struct kw_client *client)
{
    client->direct++;
    client->pending++;
}

/* Gives a slot to a reply that was to be direct: the first, or the one after `earlier`. */
struct kw_waiter *kw_client_reply_slot_direct(struct kw_client *client, struct kw_waiter *earlier);

/* Passes on bytes of direct replies, which complete `count` of them. */
void kw_client_relay(struct kw_client *client, struct kw_str bytes, uint32_t count);

/* Whether the waiter is the slot of the client's next reply. */
bool kw_client_is_next(const struct kw_client *client, const struct kw_waiter *waiter);

/* Passes on a piece of that reply. Its slot then ignores the reply that it is given. */
void kw_client_pass(struct kw_client *client, struct kw_str piece);

/* Gives `count` direct replies that are all the same. */
void kw_client_repeat(struct kw_client *client, struct kw_str reply, uint32_t count);

/* Writes a frame that answers no command: now, or after the replies that the client is owed. */
void kw_client_push(struct kw_client *client, struct kw_str frame, bool after_replies);

/* The task that writes its output. */
void kw_client_write(struct kw_task *task);

/* Call when something that the client waited for has happened. */
static inline void kw_client_progress(struct kw_client *client)
{
    if (client->input.stalled || client->dedicated || client->input.at_eof ||
        client->state != KW_CLIENT_OPEN)
        kw_task_defer(client->worker, &client->resume);
}

/* For when Redis has gone away: see KW_CLIENT_LOST. */
void kw_client_lose(struct kw_client *client);

/* The same, and drops the replies that it is still owed. */
void kw_client_cut(struct kw_client *client);

/* Logs that it has passed the limit that an option sets, and closes it. */
void kw_client_over_limit(struct kw_client *client, const char *option);

/* Notes that writes which a node has acknowledged may be gone, for WAIT. */
void kw_clients_doubt_writes(struct kw_worker *worker, const struct kw_node *node);
