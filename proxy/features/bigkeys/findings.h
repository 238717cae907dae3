/* The big keys that a scan has found, and the report on them. */
#pragma once

#include "policy/bigkeys/size_history.h"
#include "policy/limits/growth.h"

struct kw_scanned_key {
    struct kw_str key;
    uint32_t db;
    enum kw_key_type type;
    struct kw_size size;   /* a string's length is in `bytes` too */
    uint64_t largest_item; /* of those that were read */
    int64_t ttl_ms;
    uint32_t buckets; /* 0 unless it is split */
    const char *node;
    const struct kw_rule *rule;
    bool offends; /* as opposed to being past half of a limit */
};

/* Zero it first. It keeps the largest, and counts the offenders that it has to leave out. */
struct kw_findings {
    struct kw_scanned_key *items;
    size_t count;
    uint64_t omitted;
    bool failed;
};

/* Keeps a copy, if the key is over a limit of its rule or, given `near`, over half of one. */
void kw_findings_offer(struct kw_findings *findings, struct kw_scanned_key finding, bool near);

/* Drops repeats, and puts the offenders first, largest first. */
void kw_findings_settle(struct kw_findings *findings);
void kw_findings_free(struct kw_findings *findings);

/* Adds "offenders", "approaching" and "patterns" to the report. `sizes` may be NULL. Returns false
 * if memory ran out. */
KW_MUST_CHECK bool kw_findings_report(const struct kw_findings *findings,
                                      struct kw_size_history *sizes, int64_t now_ms,
                                      json_t *report);
