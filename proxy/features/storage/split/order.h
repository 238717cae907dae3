/* What the split stage keeps for each client. Zeroed at first; it owns nothing while idle. */
#pragma once

#include <stdint.h>

/* What a look at a command's keys has shown: see proxy/features/storage/compress/guard.c. */
enum kw_envelopes {
    KW_ENVELOPES_UNKNOWN,
    KW_ENVELOPES_NONE,
    KW_ENVELOPES_FOUND,
    KW_ENVELOPES_HIDDEN,
    KW_ENVELOPES_SWAPPED, /* a queued SWAPDB may bring one */
    KW_ENVELOPES_MOOT     /* Redis will refuse the command */
};

struct kw_split_order {
    uint32_t owed;      /* commands that the stage has taken and not yet answered; among them: */
    uint32_t retries;   /* plain commands that met a marker, or may have; see unlisted.c */
    uint32_t exclusive; /* those in batches that the client's later commands wait for */
    uint32_t wholes;    /* whole reads, which may turn into scans */
    uint32_t guesses;   /* reads sent on a guess at the layout, which may have to be asked again */
    uint32_t changes;   /* the worker's count of wrong guesses when the first of those left */
    uint64_t slots;     /* of its impatient batches, folded, since it was last owed nothing */
    struct kw_batch *batch;          /* the unsent one that has its latest command */
    struct kw_slow_path *slow_paths; /* commands that go one at a time, oldest first */
    uint64_t multi_ms;               /* when its transaction began */
    uint64_t alone_until_ms;         /* it mixes commands, so its batches are its own until then */
    uint64_t permitted_call;    /* hash of the command in hand, if Redis lets the login run it */
    uint64_t prepared_call;     /* hash of the command whose keys were last prepared */
    uint64_t prepared_until_ms; /* and how long that holds */
    bool confirmed;             /* Redis did say so, rather than refuse to tell */
    const char *refusal;        /* the reply for the command in hand, if it may not run */
    enum kw_envelopes envelopes;
    bool may_swap; /* see swap.h */
    uint8_t sent;  /* bits for what its open transaction needs to send only once */
};
