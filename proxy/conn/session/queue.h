/* The state of a transaction, shared by the files that fill it and answer it. */
#pragma once

#include "proxy/conn/clients/client.h"

/* A command as the client sent it. The stages make any number of parts of it. */
struct kw_queued {
    struct kw_waiter result;
    struct kw_transaction *transaction;
    struct kw_waiter *reply_slot; /* for its QUEUED; NULL once that is given */
    struct kw_buf reply;
    uint32_t parts, unconfirmed_parts;
    bool answered; /* `reply` is its result */
    bool left_out; /* it has no element in EXEC's reply */
    bool ran;      /* Redis refused the MULTI, so its result takes the place of QUEUED */
    struct kw_queued *next;
};

/* A command as Redis gets it. The first is MULTI. */
struct kw_part {
    struct kw_waiter *waiter;       /* NULL once called */
    struct kw_queued *of, *last_of; /* consecutive commands may share a part */
};

struct kw_transaction {
    struct kw_client *client;
    struct kw_buf bytes;
    size_t sent_bytes;
    struct kw_tasks unfinished; /* writes the last part's bytes, if they are not there yet */
    struct kw_part *parts;
    uint32_t part_count, part_room, sent_parts, confirmed_parts;
    struct kw_queued *first, *last;
    int64_t length, reads;

    struct kw_backend_request outbound; /* its slot and flags */
    uint64_t first_key;                 /* hashed */
    bool doomed, isolated, streamed;
    bool rewritten; /* otherwise EXEC's reply is the client's as it is */

    struct kw_waiter confirmed, executed;
    struct kw_waiter *to;  /* EXEC's or DISCARD's */
    struct kw_str verdict; /* if set, the client gets this when DISCARD is answered */
    bool runs, holds;
    uint32_t refs; /* for being open, each chunk in flight and each result to come */
};

/* Returns false if memory has run out. */
KW_MUST_CHECK bool kw_queue_add_part(struct kw_transaction *transaction, struct kw_str bytes,
                                     struct kw_waiter *waiter, struct kw_queued *of);

/* Returns NULL if memory has run out. */
struct kw_queued *kw_queue_add_command(struct kw_transaction *transaction);

/* Takes the reply to the next part: QUEUED, or why not. */
void kw_queue_confirm(struct kw_transaction *transaction, struct kw_str reply);

/* Hands out the elements of EXEC's reply. The client is answered once every result is in. */
void kw_queue_distribute(struct kw_transaction *transaction, struct kw_value elements);

/* Tells every part that no result will come. `error` stands in for any QUEUED still owed. */
void kw_queue_cancel(struct kw_transaction *transaction, struct kw_str error);

void kw_queue_unref(struct kw_transaction *transaction);

#define KW_REPLY_QUEUED KW_STR("+QUEUED\r\n")
