/* Keeps a client's commands in order while some on split keys are under way. */
#pragma once

#include "proxy/conn/clients/client.h"

/* What a command is doing. Each has a barrier, which is up while any command does that. */
enum kw_split_step {
    KW_IN_BATCH,         /* later commands follow once the batch is sent */
    KW_IN_AWAITED_BATCH, /* or once it is back, as it is shared or may be sent again */
    KW_MAY_FALL_BACK,    /* its batch may turn into plain commands, which holds back its slot */
    KW_READING_WHOLE,    /* it may turn into a scan, which no write may overtake */
    KW_READING_OPTIMISTICALLY,
    KW_ON_SLOW_PATH,
    KW_RETRYING, /* it went as a plain command, and met a marker or may have; see unlisted.c */
    KW_SPLIT_STEPS
};

struct kw_split_client {
    struct kw_barrier barriers[KW_SPLIT_STEPS];
    uint32_t commands[KW_SPLIT_STEPS];
    uint32_t layout_changes;         /* the worker's count when its first optimistic read left */
    struct kw_batch *batch;          /* the unsent one that has its latest command */
    struct kw_slow_path *slow_paths; /* oldest first */
    uint64_t multi_ms;               /* when its transaction began */
    uint64_t alone_until_ms;         /* it mixes commands, so its batches are its own until then */
    uint8_t sent; /* bits for what its open transaction needs to send only once */
};

/* Makes client->split on first use. NULL if memory has run out. */
struct kw_split_client *kw_split_client_of(struct kw_client *client);

/* These two need client->split-> */
void kw_split_begin(struct kw_client *client, enum kw_split_step step);
void kw_split_end(struct kw_client *client, enum kw_split_step step);

static inline uint32_t kw_split_count(const struct kw_client *client, enum kw_split_step step)
{
    return client->split ? client->split->commands[step] : 0;
}

/* How many of the client's commands are in a batch, on the slow path or read optimistically. */
uint32_t kw_split_owed(const struct kw_client *client);
