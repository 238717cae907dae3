/* What the split stage calls for keys that may hold compressed values. */
#pragma once

#include "policy/compress/envelope.h"
#include "policy/compress/handling.h"
#include "proxy/conn/links/route.h"
#include "proxy/features/storage/compress/coverage.h"

/* As a stage's `ready`, once the lease is. */
bool kw_compress_ready(struct kw_client *client, const struct kw_call *call);

/* Returns true if it has dealt with the call. Otherwise it may have replaced *to. The client's db
 * has a coverage. */
bool kw_compress_takes(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to);

void kw_compress_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* In place of kw_route, for a client's call that kw_compress_takes has left. */
static inline void kw_compress_route(struct kw_client *client, const struct kw_call *call,
                                     struct kw_waiter *to)
{
    if (kw_coverage_of(client))
        kw_compress_send(client, call, to);
    else
        kw_route(client, call, to);
}

/* The rest is for the files of this folder. */

/* For kw_compress_ready: waits until the call's values may be stored in envelopes. */
bool kw_deflate_ready(struct kw_client *client, const struct kw_call *call);

/* A waiter that gives `to` the call's reply, made from that of lua/guard.lua or, for a STRLEN or
 * GETRANGE, from that of a GET in its place. NULL if memory has run out. */
struct kw_waiter *kw_outcome_for(struct kw_client *client, const struct kw_call *call, bool by_get,
                                 struct kw_waiter *to);

/* Adds an envelope's value as a bulk string, or adds nothing and returns an error. */
struct kw_str kw_inflate_into(struct kw_worker *worker, struct kw_buf *out, struct kw_str stored);

/* A waiter that gives `to` a script's reply without envelopes; NULL if memory has run out. */
struct kw_waiter *kw_script_filter_for(struct kw_client *client, const struct kw_call *call,
                                       struct kw_waiter *to);

/* Routes a call that has been found to meet no envelope, and keeps that true. */
void kw_watched_exec_send(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to);

/* Writes the call of lua/guard.lua that stands in for this one. */
void kw_guard_write(struct kw_buf *out, const struct kw_client *client, const struct kw_call *call);

/* Writes the ACL DRYRUN of the call, for the client's login. */
void kw_dry_run_write(struct kw_buf *out, const struct kw_client *client,
                      const struct kw_call *call);

/* Whether it matters to the call if its key of this index holds an envelope. */
bool kw_guard_looks_at(const struct kw_client *client, const struct kw_call *call,
                       struct kw_keys keys, uint32_t index);

/* Sends kw_head_ask for the client, though not in its order. */
void kw_head_fetch(struct kw_client *client, uint32_t db, struct kw_str key,
                   struct kw_waiter *waiter);

/* Routes one command as a call of the client's. */
void kw_route_written(struct kw_client *client, const struct kw_buf *command, struct kw_waiter *to);

#define KW_REPLY_DAMAGED \
    KW_STR("-UNSUPPORTED This compressed value is damaged, or in a format that this keyweir " \
           "does not know\r\n")
#define KW_REPLY_COMPRESSED \
    KW_STR("-UNSUPPORTED keyweir stores this value compressed, so this command cannot work on " \
           "it; use GET and SET, or take the key out of its compress rule and SET it again\r\n")
