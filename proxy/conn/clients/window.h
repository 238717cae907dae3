/* How much a client may have in flight. One round is what it dispatches before it is next idle.
 *
 * A shared link cannot stop reading for one slow client, so a round there is short. A client with a
 * deeper pipeline borrows a link group, whose links serve it alone and so can stop. */
#pragma once

#include "proxy/conn/clients/client.h"

enum {
    KW_LEAST_WINDOW = 4,
    KW_FIRST_WINDOW = 16, /* until its replies have proved small */
    KW_COMMON_WINDOW = 64,
    KW_ROUND_BYTES = 1024 * 1024,
    KW_ROUND_PROMISED_BYTES = 16 * KW_ROUND_BYTES
};

#define KW_NEW_WINDOW ((struct kw_send_window){.size = KW_FIRST_WINDOW, .limit = KW_FIRST_WINDOW})

static inline bool kw_send_window_is_full(const struct kw_send_window *window)
{
    return window->commands >= window->limit || window->bytes >= KW_ROUND_BYTES;
}

/* Counts a reply that no paused link can hold back, such as one from a cache, against the round. */
static inline void kw_client_charge_reply(struct kw_client *client, size_t reply_bytes)
{
    client->window.bytes += reply_bytes / (KW_ROUND_PROMISED_BYTES / KW_ROUND_BYTES);
}

/* Starts a round. The client is idle, and has `waiting` bytes of input, which may have `waited` for
 * the last round. */
void kw_send_window_renew(struct kw_client *client, size_t waiting, bool waited);

/* Forgets how an idle client has behaved, and gives its link group back. */
void kw_send_window_reset(struct kw_client *client);
