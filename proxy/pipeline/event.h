/* What one feature has found and others may care about. */
#pragma once

#include "policy/limits/growth.h"

struct kw_pool;
struct kw_worker;

enum kw_event_kind {
    KW_EVENT_BREACH,  /* `count` commands passed a limit */
    KW_EVENT_MEASURED /* the key has this `type` and `size` */
};

/* All is borrowed. */
struct kw_event {
    enum kw_event_kind kind;
    struct kw_worker *worker;
    struct kw_str key;

    const struct kw_breach *breach; /* with KW_EVENT_MEASURED, set if the size counts as big */
    uint64_t count;

    enum kw_key_type type;
    struct kw_size size;
    struct kw_pool *pool; /* the db and login of a client that uses the key, if known */
};

/* Calls each feature's `on_event`, on this worker. */
void kw_event_publish(const struct kw_event *event);
