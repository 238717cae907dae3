/* Chooses how a command gets to a key that may be split. */
#pragma once

#include "proxy/features/storage/split/batches.h"

enum kw_split_way {
    KW_WAY_UNLISTED,   /* none of its keys is listed as split */
    KW_WAY_SCRIPT,     /* batches.h */
    KW_WAY_BUCKET,     /* a read of a key that was last seen split: bucket_reads.h */
    KW_WAY_PLAIN_READ, /* or plain: optimistic_read.h */
    KW_WAY_SLOW_PATH,  /* its login may not run the script: slow_path.h */
    KW_WAY_PREPARED,   /* the script cannot run it: prepare.h */
};

struct kw_split_plan {
    enum kw_split_way way;
    struct kw_lease *lease; /* may be NULL */
    struct kw_split_call command;
    struct kw_known *known;
};

struct kw_split_plan kw_split_plan(struct kw_client *client, const struct kw_call *call);
