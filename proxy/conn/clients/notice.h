/* What the stages hear of replies that they did not wait for. */
#pragma once

#include "protocol/call.h"
#include "protocol/reply.h"
#include "proxy/runtime/waiter.h"

enum {
    KW_NOTABLE_SIZE = 8 * 1024
};

#define KW_REPLY_STREAM KW_STR("+stream\r\n")

/* An error, TYPE's KW_REPLY_STREAM, or a reply of KW_NOTABLE_SIZE bytes or more, to a client's
 * single command. */
struct kw_notice {
    struct kw_client *client;
    struct kw_call call; /* as it went to Redis */
    struct kw_str head;  /* the reply's start, with its first header or an error's code */
    size_t size;

    /* If `waiter` is set, `head` is the whole reply, and a stage may take it: see kw_notice_take.
     */
    struct kw_waiter **waiter; /* points to NULL for a direct reply */
    struct kw_str later;       /* the commands behind it on its link, of any client */
    bool taken;
};

/* Keeps the reply from its client. Returns the waiter for what it gets instead, or NULL if memory
 * has run out. */
struct kw_waiter *kw_notice_take(struct kw_notice *notice);

/* A reply that has a string with KW_STRING_MARK, before its client or any waiter gets it. */
struct kw_marked {
    struct kw_client *client;       /* the first, if several share the read */
    const struct kw_waiter *waiter; /* may be NULL */
    struct kw_str command;          /* as it went to Redis; valid until something is sent */
    struct kw_str reply;
    struct kw_scanner from; /* not zeroed if `reply` is only the rest of one that was passed on */
};
