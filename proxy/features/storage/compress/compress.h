/* Compressed values are stored in envelopes (policy/compress/envelope.h). They are deflated in a
 * stage before the limits, which so judge what is stored, and inflated as they come off a link, so
 * that every stage sees what clients read. The storage stage guards the commands that cannot see
 * through an envelope. */
#pragma once

#include "policy/compress/envelope.h"
#include "policy/compress/handling.h"
#include "proxy/features/storage/compress/scope.h"

/* Members of the form's row. */
bool kw_guard_ready(struct kw_request *request);
enum kw_verdict kw_guard_screen(struct kw_request *request);
bool kw_guard_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter **to);

/* Returns the reply as it would be without envelopes, which may be in `out`. */
struct kw_str kw_inflate_reply(const struct kw_marked *marked, struct kw_buf *out);

/* Adds an envelope's value as a bulk string, or adds nothing and returns an error. */
struct kw_str kw_inflate_into(struct kw_worker *worker, struct kw_buf *out, struct kw_str stored);

/* Makes the request's reply from that of lua/guard.lua or, for a STRLEN or GETRANGE, from that of a
 * GET in its place. Returns false if memory has run out. */
KW_MUST_CHECK bool kw_guard_observe(struct kw_request *request, bool by_get);

/* A waiter that gives `to` a script's reply without envelopes; NULL if memory has run out. */
struct kw_waiter *kw_script_filter_for(struct kw_client *client, const struct kw_call *call,
                                       struct kw_waiter *to);

/* Routes a call that has been found to meet no envelope, and keeps that true. */
void kw_watched_exec_send(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to);

/* Writes the call of lua/guard.lua that stands in for this one. With `shows_seal` it has the seal
 * of the second key, by which a transaction's later commands can tell that an envelope goes there.
 */
void kw_guard_write(struct kw_buf *out, const struct kw_client *client, const struct kw_call *call,
                    bool shows_seal);

/* Whether it matters to the call if its key of this index holds an envelope. */
bool kw_guard_looks_at(const struct kw_client *client, const struct kw_call *call,
                       struct kw_keys keys, uint32_t index);

/* Reads the start of a value under the client's login, though not in its order. */
void kw_head_fetch(struct kw_client *client, uint32_t db, struct kw_str key,
                   struct kw_waiter *waiter);

#define KW_REPLY_DAMAGED \
    KW_STR("-UNSUPPORTED This compressed value is damaged, or in a format that this keyweir " \
           "does not know\r\n")
#define KW_REPLY_COMPRESSED \
    KW_STR("-UNSUPPORTED keyweir stores this value compressed, so this command cannot work on " \
           "it; use GET and SET, or take the key out of its compress rule and SET it again\r\n")
