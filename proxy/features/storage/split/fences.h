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

struct kw_fence_result {
    uint64_t until_ms;   /* for how long it holds */
    const char *refusal; /* the reply, if a key stays split */
};

/* The keys of one command or transaction. */
struct kw_fencing;

/* Holds the client. If memory has run out, closes it and returns NULL. */
struct kw_fencing *kw_fencing_new(struct kw_client *client, struct kw_fence_result *result);

void kw_fencing_add(struct kw_fencing *all, const struct kw_call *call, struct kw_str key,
                    const struct kw_need *need);

/* No more keys will be added. The client is released when all have been seen to. */
void kw_fencing_end(struct kw_fencing *all);

/* Whether this worker has just put up such a fence. */
bool kw_fence_stands(const struct kw_client *client, struct kw_str key, const struct kw_need *need);

/* A key has been listed for splitting: asks that it stay plain if this proxy has seen a use that a
 * split would break. */
void kw_fence_if_used(const struct kw_lease *lease, struct kw_str key);
