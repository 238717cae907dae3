/* Which relief suits a hot key, from how one worker sees it read and written. */
#pragma once

#include "policy/heat/batch_delay.h"
#include "policy/rules/rule.h"

enum kw_relief {
    KW_RELIEF_REPORT,
    KW_RELIEF_SHARED,
    /* The offloads: */
    KW_RELIEF_CACHE,
    KW_RELIEF_COPIES,
    KW_RELIEF_REPLICAS,
    KW_RELIEF_COUNT
};

extern const char *const kw_relief_names[KW_RELIEF_COUNT];

enum {
    KW_REASON_SIZE = 200,
    KW_SAMPLED_READS = 512
};

/* How a hot key is read on one worker. Zero first. */
struct kw_usage {
    uint32_t readers; /* clients, lately */
    double read_qps;
    double reply_ns;            /* what a reply costs Redis */
    size_t reply_bytes;         /* the largest, lately */
    uint32_t sampled, distinct; /* reads in the latest sample, and how many of them differed */
    bool split; /* most reads are rewritten, so they can be neither shared nor sent elsewhere */

    /* Since the last tick: */
    uint32_t reads, rewritten, asked;
    uint64_t reader_bits[4], request_bits[64];
    uint64_t ticked_ms, sampled_ms;
};

void kw_usage_sample(struct kw_usage *usage, struct kw_str request);

static inline void kw_usage_reader(struct kw_usage *usage, uint64_t client_id)
{
    usage->reader_bits[client_id / 64 % KW_COUNT(usage->reader_bits)] |= 1ULL << client_id % 64;
}

static inline void kw_usage_read(struct kw_usage *usage, uint64_t client_id, struct kw_str request)
{
    usage->reads++;
    kw_usage_reader(usage, client_id);
    if (KW_UNLIKELY(usage->asked < KW_SAMPLED_READS))
        kw_usage_sample(usage, request);
}

void kw_usage_reply(struct kw_usage *usage, size_t bytes, uint64_t elements);

/* Works out the figures from the latest counts. `clients` are connected to this worker. */
void kw_usage_tick(struct kw_usage *usage, uint64_t clients, uint64_t now_ms);

/* Why an offload is not to be tried for now. */
struct kw_relief_pause {
    uint64_t until_ms;
    char reason[KW_REASON_SIZE];
};

/* The offloads of one key that have failed lately. Zero first. */
struct kw_backoff {
    struct kw_relief_pause pauses[KW_RELIEF_COUNT];
    uint32_t cut_short; /* offloads in a row that a write ended before they had paid off */
};

/* Pauses one kind of offload, or all of them for KW_RELIEF_COUNT. */
void kw_backoff_pause(struct kw_backoff *backoff, enum kw_relief relief, uint64_t until_ms,
                      struct kw_str reason);

/* A write ended an offload that took `setup_ms` of its `life_ms` to get ready. */
void kw_backoff_after_write(struct kw_backoff *backoff, enum kw_relief relief, uint64_t setup_ms,
                            uint64_t life_ms, uint64_t now_ms);

struct kw_plan_input {
    const struct kw_rule *rule;
    const struct kw_usage *usage;
    const struct kw_backoff *backoff;
    enum kw_relief current;
    double write_qps, share;
    bool split;
    bool other_primaries;
    uint64_t now_ms;
};

struct kw_relief_plan {
    enum kw_relief relief;
    const char *reason; /* may point into the backoff */
    bool forced;        /* an offload of another kind must end at once */
};

struct kw_relief_plan kw_relief_plan_for(const struct kw_plan_input *input);
