/* Idle links that are logged in and hold no state, kept for the next client that needs its own.
 * Each pool in use keeps one, since a changed password stops new links but not old clients. */
#pragma once

#include "proxy/conn/links/link.h"

/* The best spare for a pool, or NULL. */
struct kw_link *kw_spares_find(const struct kw_pool *pool, const struct kw_node *node);

/* A spare moved to that pool, or a new link; NULL if that fails. Set its use next. */
struct kw_link *kw_spares_take(struct kw_pool *pool, struct kw_node *node);

/* Takes back a link that awaits nothing, or closes it if it is not clean. */
void kw_spares_give(struct kw_link *link);

/* Opens a spare if the pool has none. */
void kw_spares_warm(struct kw_pool *pool);

void kw_spares_sweep(struct kw_login *login);
