/* Runs lua/prepare.lua on keys that a command needs plain, while its client waits. */
#pragma once

#include "proxy/features/storage/split/state.h"

#define KW_WAY_OUT "run keyweir merge on it first\r\n"

enum {
    KW_FENCE_TRUSTED_MS = 250
};

/* What to do about one key. */
struct kw_need {
    bool merges;       /* if it is small */
    const char *fence; /* its reason */
    bool lasting;
    const char *refusal; /* the reply if it stays split */
};

/* The keys of one command or transaction. Its outcome is left in client->split. */
struct kw_fencing {
    struct kw_client *client;
    uint64_t call; /* hashed */
    size_t waiting;
    const char *refusal;
};

/* Holds the client. If memory has run out, closes it and returns NULL. */
struct kw_fencing *kw_fencing_new(struct kw_client *client);

void kw_fencing_add(struct kw_fencing *all, struct kw_pool *pool, const struct kw_call *call,
                    struct kw_str key, const struct kw_need *need);

/* No more keys will be added. The client is released when all have been seen to. */
void kw_fencing_end(struct kw_fencing *all);

/* Whether this worker has just put up such a fence. */
bool kw_fence_stands(const struct kw_client *client, struct kw_str key, const struct kw_need *need);

/* A key has been listed for splitting: asks that it stay plain if this proxy has seen a use that a
 * split would break. */
void kw_fence_if_used(struct kw_worker *worker, uint32_t db, struct kw_str key);
