/* How links are opened, handed on and ended. For proxy/conn; features need only link.h. */
#pragma once

#include "proxy/conn/links/link.h"

/* Starts to connect. Returns NULL if memory has run out or the worker is stopping. */
struct kw_link *kw_link_new(struct kw_worker *worker, struct kw_pool *pool, struct kw_node *node);

void kw_link_own(struct kw_link *link, const struct kw_link_owner *owner, void *context);

/* Takes it from its pool, its owner or the spares. Set its use next. */
void kw_link_detach(struct kw_link *link);

/* Records that its owner's commands have moved it to another pool. */
void kw_link_note_pool(struct kw_link *link, struct kw_pool *pool);

/* Ends a link that has failed. What it never sent goes another way, where order allows. A NULL
 * reason means that this is no news about the node. */
void kw_link_lose(struct kw_link *link, const char *reason);

/* The same, with one error for all that it holds. Nothing of that has been sent. */
void kw_link_refuse(struct kw_link *link, struct kw_str error);

/* Stops sharing a link, so that no more commands wait behind a slow one. */
void kw_link_retire(struct kw_link *link);

/* Tells Redis of the link's pool: all of it, or what differs `from` the last one. */
void kw_link_greet(struct kw_link *link, const struct kw_pool *from);

/* Takes a reply to the greeting. */
void kw_link_greeted(struct kw_link *link, struct kw_str reply);

/* Lets a new link's commands go. */
void kw_link_admit(struct kw_link *link);

/* The command of the link's first run that `owed` replies are still to come from. Those before it
 * are forgotten. */
struct kw_str kw_link_next_in_run(struct kw_link *link, uint32_t owed);

void kw_link_read(struct kw_link *link);
void kw_link_write(struct kw_task *task);

static inline bool kw_link_awaits(const struct kw_link *link)
{
    return link->first != link->unsent;
}

enum {
    KW_STALL_MS = 50,
    KW_MOST_RETIRED = 16
};

/* Whether clients are better off on a new link: Redis may be busy with a script, or have paused
 * writes, and would answer them there. */
static inline bool kw_link_is_stalled(const struct kw_link *link)
{
    return kw_now_ms(link->worker) - link->progress_ms >= KW_STALL_MS && kw_link_awaits(link) &&
           link->use == KW_LINK_SHARED && link->worker->backend->retired < KW_MOST_RETIRED &&
           !link->pool->login->own;
}

/* Leaves a congested client's replies with Redis, where that holds up no one else. */
void kw_link_pause(struct kw_link *link, struct kw_client *client);
void kw_links_unpause(struct kw_client *client);

bool kw_node_has_link(const struct kw_node *node, const struct kw_link *except); /* established */

/* Has new links opened to a node, so that its name is resolved again. */
void kw_links_renew(struct kw_worker *worker, struct kw_node *node);

/* Closes, once they have their replies, the links to a node that is a primary no longer. */
void kw_links_leave_primary(struct kw_worker *worker, struct kw_node *node);

/* Ends at once the links that have been admitted to a node, but for its check link. */
void kw_links_drop(struct kw_worker *worker, struct kw_node *node);

/* Applies the timeouts. */
void kw_links_tick(struct kw_worker *worker);
void kw_links_stop(struct kw_worker *worker);
