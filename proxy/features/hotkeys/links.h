/* A hot key's private links. They outlast its offloads, so a write costs no new connection. */
#pragma once

#include "proxy/conn/links/link.h"

struct kw_hot_key;

enum kw_hot_link_use {
    KW_HOT_LINK_READ_RESP2,
    KW_HOT_LINK_READ_RESP3,
    KW_HOT_LINK_WATCH
};

/* Opened if need be; NULL if that fails. The offload is told before the link goes. */
struct kw_link *kw_hot_link_to(struct kw_hot_key *hot_key, struct kw_node *node,
                               enum kw_hot_link_use use);

/* Closes those that are idle or hang. */
void kw_hot_links_tick(struct kw_hot_key *hot_key);

void kw_hot_links_close(struct kw_hot_key *hot_key);
