/* Posts events as JSON to the policy's webhook, from a thread of its own. Safe on any worker; with
 * no webhook set, nothing happens. */
#pragma once

#include "policy/limits/breach.h"

#include <jansson.h>

struct kw_worker;

void kw_webhook_post_report(struct kw_worker *worker, json_t *report);
void kw_webhook_post_big_key(struct kw_worker *worker, uint32_t db, struct kw_str key,
                             enum kw_key_type type, const struct kw_breach *breach,
                             const char *client);
void kw_webhook_post_hot_key(struct kw_worker *worker, uint32_t db, struct kw_str key, double qps,
                             const char *node, const char *client);

/* Drops what has not been sent. */
void kw_webhook_stop(void);
