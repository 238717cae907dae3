/* Upper bounds on the sizes of keys under an enforced limit, shared by the workers.
 *
 * A write reserves its largest growth before it is sent, and settles when its reply comes. A probe
 * sees at least what had settled when it left, so at any later time
 *
 *     size <= measured + reserved so far - settled when the probe left
 *
 * A write that fits under that bound passes at once. Any other is decided on a probe of its own. */
#pragma once

#include "policy/limits/growth.h"

#include <stdatomic.h>

enum {
    /* These two bound what other proxies and direct clients can add unseen. A key is measured
     * again after so long, and after it has grown by that part of its limit. */
    KW_ESTIMATE_LEASE_MS = 1000,
    KW_ESTIMATE_PARTS = 16,
    /* What Redis may spend on an element besides its bytes. */
    KW_ELEMENT_OVERHEAD = 64,
    KW_ESTIMATE_READ_LEASE_MS = 100,
    KW_ESTIMATE_BUSY_READS = 16,
};

struct kw_estimates;
struct kw_estimate;

/* `count` follows the number of keys held, so that a caller can skip an empty table. */
struct kw_estimates *kw_estimates_new(atomic_uint *count);
void kw_estimates_free(struct kw_estimates *estimates);

/* Drops what is too old to use. */
void kw_estimates_sweep(struct kw_estimates *estimates, uint64_t now_ms);

/* For a write whose growth cannot be told. Returns whether the key is in the table. */
bool kw_estimates_forget(struct kw_estimates *estimates, uint64_t id);
void kw_estimates_forget_all(struct kw_estimates *estimates);

/* Finds or adds a key, which stays until it is unpinned. NULL if memory has run out. */
struct kw_estimate *kw_estimate_pin(struct kw_estimates *estimates, uint64_t id, uint64_t now_ms);
void kw_estimate_unpin(struct kw_estimate *estimate);

/* The state of a key's writes when a probe leaves. */
struct kw_mark {
    struct kw_size settled;
    uint64_t epoch, settled_growths, time_ms;
};

struct kw_mark kw_estimate_mark(struct kw_estimate *estimate, uint64_t now_ms);

/* `has_bytes` says whether the probe asked for them. */
void kw_estimate_measured(struct kw_estimate *estimate, const struct kw_mark *mark,
                          enum kw_key_type type, struct kw_size size, bool has_bytes);

/* Whether a probe ahead of need is worth sending; only the first to ask is told so. For a key that
 * is about to be read, the result may then serve kw_estimate_for_read. */
bool kw_estimate_claim_probe(struct kw_estimate *estimate, bool to_read, uint64_t now_ms);

/* Gives a bound on the length of a key that is read so often that a probe each time would double
 * its load. Returns false for any other key. */
bool kw_estimate_for_read(struct kw_estimate *estimate, enum kw_key_type type, uint64_t now_ms,
                          uint64_t *length);

/* A write that wants room. */
struct kw_room_request {
    uint64_t client; /* not 0 */
    enum kw_key_type type;
    struct kw_size growth, limit;
    struct kw_size held; /* by earlier writes of its transaction */
    uint64_t now_ms;
};

enum kw_room {
    KW_ROOM_RESERVED,
    KW_ROOM_UNKNOWN, /* probe the size */
    KW_ROOM_TIGHT,   /* probe the size, and which of the names are new */
    KW_ROOM_WAIT,    /* it depends on other clients' writes: start again shortly */
    KW_ROOM_NONE,
};

/* Goes by the bound alone, so never returns KW_ROOM_NONE. */
enum kw_room kw_estimate_try(struct kw_estimate *estimate, const struct kw_room_request *wanted);

/* What a probe of its own says of a write. */
struct kw_finding {
    struct kw_mark mark;
    struct kw_size after;
    bool grows;
    bool precise;  /* `after` is more than a bound */
    bool replaced; /* its transaction first deletes or overwrites the key */
    bool last_try; /* decide without waiting */
};

enum kw_room kw_estimate_decide(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                                const struct kw_finding *finding);

/* Reserves for an update in place that an earlier probe confirmed, if that still holds. */
bool kw_estimate_update(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                        const struct kw_mark *mark);

struct kw_reserved {
    struct kw_size size;
    bool update; /* it was shown to be one in place */
};

/* Ends a reservation, of which the write used at most `used`. */
void kw_estimate_settle(struct kw_estimate *estimate, struct kw_reserved reserved,
                        struct kw_size used);
