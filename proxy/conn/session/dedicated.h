/* Dedicated links: those that a client has to itself. While it has one to a node, all that it sends
 * to that node goes there. They go back to the spares once it is idle and they hold no state of its
 * (kw_modes). */
#pragma once

#include "proxy/conn/clients/client.h"

struct kw_link *kw_dedicated_link(const struct kw_client *client, const struct kw_node *node);

/* The client's link to a node, taken now if it `needs` one. Sets *shares if the shared link is the
 * one to use; otherwise NULL means that none can be had. */
struct kw_link *kw_dedicated_choose(struct kw_client *client, struct kw_node *node, bool needs,
                                    bool *shares);

/* Whether they bring nothing that could be taken for a reply, or come in the middle of one. */
bool kw_dedicated_is_quiet(const struct kw_client *client);

/* Hands back what is no longer needed. */
void kw_dedicated_settle(struct kw_client *client);

/* Gives them all up, with whatever state they hold. */
void kw_dedicated_drop(struct kw_client *client);

/* Lets Redis see that a blocked client has gone, so that it pops nothing for it. */
void kw_dedicated_hang_up(struct kw_client *client);
