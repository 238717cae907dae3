#include "proxy/conn/clients/window.h"

#include <strings.h>

enum {
    MOST_WINDOW = 2048,
    GROWTH = 4,
    ROUND_REPLY_BYTES = 4 * 1024 * 1024
};

/* Even on a track of its own, replies that a client does not read take Redis's memory. */
static void fit_to_replies(struct kw_flight *flight, bool cut_short)
{
    if (KW_UNLIKELY(flight->reply_bytes > ROUND_REPLY_BYTES)) {
        size_t fitting = ROUND_REPLY_BYTES / KW_MAX(flight->reply_bytes / flight->commands, 1UL);
        flight->size = (uint32_t)KW_MAX(KW_MIN(fitting, flight->size), (size_t)KW_LEAST_WINDOW);
    } else if (cut_short && flight->reply_bytes <= ROUND_REPLY_BYTES / GROWTH) {
        flight->size = KW_MIN(flight->size * GROWTH, (uint32_t)MOST_WINDOW);
    }
}

static void borrow_track(struct kw_client *client)
{
    uint32_t *lent = &client->worker->backend->lent_tracks;
    int first_free = ffs((int)(~*lent & ~0U << KW_TRACK_LENT));
    /* After a change of password, no new link could log in. */
    if (!client->flight.track && first_free && !client->pool->login->refused) {
        client->flight.track = (uint8_t)(first_free - 1);
        *lent |= 1U << client->flight.track;
    }
}

static void return_track(struct kw_client *client)
{
    client->worker->backend->lent_tracks &= ~(1U << client->flight.track);
    client->flight.track = 0;
    client->flight.derailed = false;
}

void kw_flight_renew(struct kw_client *client, size_t waiting, bool waited)
{
    struct kw_flight *flight = &client->flight;
    if (!flight->commands || !waiting)
        return;
    bool cut_short = waited && flight->commands >= flight->limit;
    bool was_deep = cut_short || flight->commands > KW_COMMON_WINDOW;
    fit_to_replies(flight, cut_short);
    if (KW_UNLIKELY(was_deep) && flight->size > KW_COMMON_WINDOW &&
        (flight->track || waiting * flight->commands > KW_COMMON_WINDOW * flight->bytes))
        borrow_track(client);
    else if (KW_UNLIKELY(flight->track))
        return_track(client);
    flight->limit = flight->track && !flight->derailed
                        ? flight->size
                        : KW_MIN(flight->size, (uint32_t)KW_COMMON_WINDOW);
    flight->commands = 0;
    flight->bytes = flight->reply_bytes = 0;
}

void kw_flight_reset(struct kw_client *client)
{
    uint32_t size = KW_MIN(client->flight.size, (uint32_t)KW_COMMON_WINDOW);
    return_track(client);
    client->flight = (struct kw_flight){.size = size, .limit = size};
}
