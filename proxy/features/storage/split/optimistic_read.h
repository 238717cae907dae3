/* Reads that rely on the layout last seen, and are asked again in the script if it has changed. */
#pragma once

#include "proxy/features/storage/split/batches.h"
#include "proxy/features/storage/split/layouts.h"

/* Sends the read as it is. */
void kw_optimistic_plain(struct kw_client *client, const struct kw_split_call *command,
                         struct kw_waiter *to);

/* Reads the bucket and then the marker, each on whichever node has it. Unlike a script, that works
 * while the slot migrates. A NULL call gets an out-of-memory error, here and below. */
void kw_optimistic_bucket(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to);

/* The rest is for bucket_reads.c. This begins KW_READING_OPTIMISTICALLY. */
void kw_optimistic_begin(struct kw_client *client);

/* Writes the read for its bucket, with `name` as scratch. HLEN and SCARD go to one too, so that
 * Redis checks the right to them. Returns false if memory has run out. */
bool kw_optimistic_write_read(struct kw_buf *out, struct kw_buf *name, const struct kw_call *call,
                              const struct kw_known *known);

bool kw_optimistic_was_right(const struct kw_marker *marker, struct kw_str identity);
void kw_optimistic_ask_again(struct kw_client *client, const struct kw_call *call,
                             enum kw_script_access access, struct kw_waiter *to);
