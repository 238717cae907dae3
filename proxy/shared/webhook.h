/* Posts events as JSON to the policy's webhook, from a thread of its own. Safe on any worker; with
 * no webhook set, nothing happens. */
#pragma once

#include "conf/json.h"

struct kw_worker;

/* The members of `details`, which it takes over, join the event's. Chat services show `text`. */
void kw_webhook_post(struct kw_worker *worker, const char *name, struct kw_str text,
                     json_t *details);

struct kw_webhook_key {
    const char *name, *title; /* "big-key", "Big key" */
    uint32_t db;
    struct kw_str key;
    const char *client;
    json_t *details; /* taken over */
};

/* Posts an event about a key, with its rule and owner. The format gives the end of its text. */
KW_PRINTF(3)
void kw_webhook_post_key(struct kw_worker *worker, struct kw_webhook_key event, const char *format,
                         ...);
