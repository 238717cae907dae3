/* What the split stage calls for keys that may hold compressed values. */
#pragma once

#include "proxy/cure/compress/coverage.h"

/* As a stage's `ready`, once the lease is. */
bool kw_compress_ready(struct kw_client *client, const struct kw_call *call);

/* Returns true if it has dealt with the call. Otherwise it may have replaced *to. The client's db
 * has a coverage. */
bool kw_compress_takes(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to);

/* For kw_compress_ready: waits until the call's values may be stored in envelopes. */
bool kw_deflate_ready(struct kw_client *client, const struct kw_call *call);

enum kw_opening {
    KW_OPEN_COVERED,
    KW_OPEN_UNCOVERED, /* for a proxy that cannot read the registry */
    KW_OPEN_FROM_GET   /* a STRLEN or GETRANGE, in whose place a GET is sent */
};

/* A waiter that gives `to` the call's reply as it would be without envelopes; NULL if memory has
 * run out. */
struct kw_waiter *kw_inflate_for(struct kw_client *client, const struct kw_call *call,
                                 enum kw_opening opening, struct kw_waiter *to);

/* A waiter that passes on the reply to the write of an envelope under *key, or for NULL to a
 * SWAPDB, once other proxies know what they must. */
struct kw_waiter *kw_receipt_for(struct kw_client *client, const struct kw_str *key,
                                 struct kw_waiter *to);

#define KW_REPLY_COMPRESSED \
    KW_STR("-UNSUPPORTED keyweir stores this value compressed, so this command cannot work on " \
           "it; use GET and SET, or take the key out of its compress rule and SET it again\r\n")
