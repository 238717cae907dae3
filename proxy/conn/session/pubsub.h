/* Subscriptions. The counts in Redis's confirmations tell when a command has had its last one, and
 * when the link is free again. */
#pragma once

#include "proxy/conn/clients/client.h"

static inline int64_t kw_pubsub_count(const struct kw_link *link)
{
    return link->subscriptions.channels + link->subscriptions.patterns + link->subscriptions.shards;
}

/* Over all of the client's links, as one server would count them. */
struct kw_link_subscriptions kw_pubsub_totals(const struct kw_client *client);

/* For a subscribed RESP2 client, which may do little else: the link that will tell it so. */
struct kw_link *kw_pubsub_only_link(const struct kw_client *client);

enum kw_pubsub_verdict {
    KW_PUBSUB_OTHER,
    KW_PUBSUB_TAKEN,
    KW_PUBSUB_REPLY /* it ends the command in hand */
};

enum kw_pubsub_verdict kw_pubsub_frame(struct kw_client *client, struct kw_link *link,
                                       struct kw_str frame);
