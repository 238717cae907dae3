#include "proxy/conn/session/dedicated.h"

#include "protocol/slot.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/conn/session/pubsub.h"
#include "proxy/conn/session/session.h"

#include <ctype.h>
#include <utlist.h>

static bool holds_state(const struct kw_client *client, const struct kw_link *link)
{
    const struct kw_modes *modes = &client->modes;
    return modes->watching || modes->tracking || modes->monitoring || modes->redirect_target ||
           modes->irreversible || modes->in_multi || kw_pubsub_count(link);
}

static void forget(struct kw_client *client, struct kw_link *link)
{
    DL_DELETE2(client->dedicated, link, prev_peer, next_peer);
    KW_METRIC(client->worker, dedicated_links)--;
}

/* The proxy's own commands name a hidden key, or are spelled with one capital, at the end. */
static bool shows_own_command(struct kw_str line)
{
    struct kw_str rest = line;
    kw_str_cut(&rest, '"');
    struct kw_str name = kw_str_cut(&rest, '"');
    size_t small = 0;
    while (small < name.len && islower((unsigned char)name.ptr[small]))
        small++;
    return (small && small == name.len - 1 && isupper((unsigned char)name.ptr[small])) ||
           kw_name_is_hidden(line);
}

static bool on_frame(struct kw_link *link, struct kw_str frame)
{
    struct kw_client *client = link->context;
    enum kw_pubsub_verdict verdict = kw_pubsub_frame(client, link, frame);
    if (verdict != KW_PUBSUB_OTHER)
        return verdict == KW_PUBSUB_TAKEN;
    bool monitored =
        client->modes.monitoring && frame.ptr[0] == '+' && isdigit((unsigned char)frame.ptr[1]);
    if (frame.ptr[0] == '>')
        kw_tracking_push(client, frame);
    else if (!monitored && kw_link_awaits(link))
        return false;
    else if (!monitored || !shows_own_command(frame))
        kw_client_push(client, frame, false);
    return true;
}

/* Its state cannot be made again elsewhere, so the client must see what it would on Redis. */
static void on_lost(struct kw_link *link)
{
    struct kw_client *client = link->context;
    forget(client, link);
    if (link->half_closing && link->first)
        kw_client_cut(client);
    else if (holds_state(client, link))
        kw_client_lose(client);
}

static const struct kw_link_owner owner = {on_frame, on_lost};

struct kw_link *kw_dedicated_link(const struct kw_client *client, const struct kw_node *node)
{
    struct kw_link *link = client->dedicated;
    while (link && link->node != node)
        link = link->next_peer;
    return link;
}

/* Whether state that should cover this node's commands lies on other links. */
static bool is_bound_elsewhere(const struct kw_client *client)
{
    return client->dedicated &&
           (client->worker->backend->clustered ? client->modes.tracking
                                               : holds_state(client, client->dedicated));
}

struct kw_link *kw_dedicated_choose(struct kw_client *client, struct kw_node *node, bool needs,
                                    bool *shares)
{
    struct kw_link *link = kw_dedicated_link(client, node);
    if (link && link->half_closing && !link->first && !holds_state(client, link)) {
        forget(client, link); /* it did not have to wait after all, and has more to run */
        kw_link_close(link);
        link = NULL;
    }
    *shares = !needs && client->transaction && client->modes.in_multi;
    if (link || *shares)
        return link;
    if (is_bound_elsewhere(client)) {
        kw_client_lose(client);
        return NULL;
    }
    *shares = !needs;
    if (needs && (link = kw_spares_take(client->pool, node))) {
        kw_link_own(link, &owner, client);
        DL_APPEND2(client->dedicated, link, prev_peer, next_peer);
        KW_METRIC(client->worker, dedicated_links)++;
        if (!client->pool->login->refused)
            kw_spares_warm(client->pool);
    }
    return link;
}

bool kw_dedicated_is_quiet(const struct kw_client *client)
{
    for (const struct kw_link *link = client->dedicated; link; link = link->next_peer)
        if (kw_pubsub_count(link))
            return false;
    return !client->modes.monitoring && !client->modes.tracking && !client->modes.redirect_target &&
           !(client->session && client->session->subscribing);
}

void kw_dedicated_settle(struct kw_client *client)
{
    struct kw_link *link, *next;
    if (!kw_client_idle(client) || client->holds)
        return;
    DL_FOREACH_SAFE2 (client->dedicated, link, next, next_peer) {
        if (!holds_state(client, link)) {
            forget(client, link);
            kw_spares_give(link);
        }
    }
}

void kw_dedicated_drop(struct kw_client *client)
{
    while (client->dedicated) {
        struct kw_link *link = client->dedicated;
        link->dirty |= holds_state(client, link);
        forget(client, link);
        kw_spares_give(link);
    }
    client->modes = (struct kw_modes){.blocked = client->modes.blocked};
}

void kw_dedicated_hang_up(struct kw_client *client)
{
    for (struct kw_link *link = client->dedicated; link; link = link->next_peer) {
        link->half_closing |= link->blocking;
        kw_link_schedule(link);
    }
}
