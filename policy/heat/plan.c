#include "policy/heat/plan.h"

#include "protocol/hash.h"

#include <stdio.h>

const char *const kw_relief_names[KW_RELIEF_COUNT] = {"report", "shared", "cache", "copies",
                                                      "replicas"};

#define WRITTEN_OFTEN "the key is written too often for a cache, copies or replicas to pay off"
#define CHEAP_READS "the reads are cheap, so a cache would save Redis nothing without max-staleness"

enum {
    /* Redis's time, roughly: */
    READ_NS = 1000,
    KILOBYTE_NS = 500,
    ELEMENT_NS = 60,
    FENCE_NS = 6000,
    WAKING_NS = 14000,

    FEW_DISTINCT_READS = 8,
    MANY_READS_QPS = 50000,
    RETRY_BETTER_MS = 60000,
    MOST_WRITE_QPS = 10,
    CUT_SHORT_ALLOWED = 2
};

void kw_usage_sample(struct kw_usage *usage, struct kw_str request)
{
    uint64_t hash = kw_hash(request);
    usage->request_bits[hash / 64 % KW_COUNT(usage->request_bits)] |= 1ULL << hash % 64;
    usage->asked++;
}

void kw_usage_reply(struct kw_usage *usage, size_t bytes, uint64_t elements)
{
    double cost = (double)bytes / 1024 * KILOBYTE_NS + (double)elements * ELEMENT_NS;
    usage->reply_ns += (cost - usage->reply_ns) / (usage->reply_ns > 0 ? 4 : 1);
    usage->reply_bytes = KW_MAX(bytes, usage->reply_bytes / 2);
}

static uint32_t take_bits(uint64_t *words, size_t count)
{
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        bits += (uint32_t)__builtin_popcountll(words[i]);
        words[i] = 0;
    }
    return bits;
}

void kw_usage_tick(struct kw_usage *usage, uint64_t clients, uint64_t now_ms)
{
    uint32_t readers = take_bits(usage->reader_bits, KW_COUNT(usage->reader_bits));
    usage->readers = (uint32_t)KW_MIN(readers, clients);
    usage->read_qps = usage->reads * 1000.0 / (double)KW_MAX(now_ms - usage->ticked_ms, 1);
    if (usage->reads)
        usage->split = usage->rewritten > usage->reads / 2;
    usage->reads = usage->rewritten = 0;
    usage->ticked_ms = now_ms;
    if (usage->asked == KW_SAMPLED_READS || now_ms >= usage->sampled_ms + 1000) {
        usage->distinct = take_bits(usage->request_bits, KW_COUNT(usage->request_bits));
        usage->sampled = usage->asked;
        usage->asked = 0;
        usage->sampled_ms = now_ms;
    }
}

void kw_backoff_pause(struct kw_backoff *backoff, enum kw_relief relief, uint64_t until_ms,
                      struct kw_str reason)
{
    for (enum kw_relief each = KW_RELIEF_CACHE; each < KW_RELIEF_COUNT; each++) {
        struct kw_relief_pause *pause = &backoff->pauses[each];
        if ((relief == each || relief == KW_RELIEF_COUNT) && until_ms > pause->until_ms) {
            pause->until_ms = until_ms;
            snprintf(pause->reason, sizeof pause->reason, "%.*s", (int)reason.len, reason.ptr);
        }
    }
}

void kw_backoff_after_write(struct kw_backoff *backoff, enum kw_relief relief, uint64_t setup_ms,
                            uint64_t life_ms, uint64_t now_ms)
{
    if (life_ms >= (relief == KW_RELIEF_CACHE ? 100 : 200) + 4 * setup_ms) {
        backoff->cut_short = 0;
        return;
    }
    /* At first a fifth of the time may go on offloads that do not last, and later less. */
    uint64_t pause_ms = 4 * setup_ms;
    if (++backoff->cut_short > CUT_SHORT_ALLOWED)
        pause_ms = (pause_ms + 1000) << KW_MIN(backoff->cut_short - CUT_SHORT_ALLOWED - 1, 2);
    kw_backoff_pause(backoff, KW_RELIEF_COUNT, now_ms + pause_ms, KW_STR(WRITTEN_OFTEN));
}

static struct kw_relief_plan unless_paused(const struct kw_plan_input *input, enum kw_relief relief,
                                           const char *reason)
{
    const struct kw_relief_pause *pause = &input->backoff->pauses[relief];
    if (input->now_ms < pause->until_ms)
        return (struct kw_relief_plan){KW_RELIEF_SHARED, pause->reason, false};
    return (struct kw_relief_plan){relief, reason, false};
}

static struct kw_relief_plan plan_for_distinct_reads(const struct kw_plan_input *input)
{
    for (enum kw_relief relief = input->other_primaries ? KW_RELIEF_COPIES : KW_RELIEF_REPLICAS;
         relief <= KW_RELIEF_REPLICAS; relief++) {
        /* An offload that works is seldom given up for one that has failed. */
        uint64_t until_ms = input->backoff->pauses[relief].until_ms;
        if (until_ms && input->current > KW_RELIEF_SHARED && input->current != relief)
            until_ms += RETRY_BETTER_MS;
        if (input->now_ms >= until_ms)
            return (struct kw_relief_plan){relief, "most reads differ, so other nodes take them",
                                           false};
    }
    return unless_paused(input, KW_RELIEF_CACHE,
                         "most reads differ, and no other node can take them");
}

/* Whether the reads that share one fence would cost Redis more than the fence. */
static bool pays_for_a_fence(const struct kw_plan_input *input)
{
    const struct kw_usage *usage = input->usage;
    bool batched = usage->readers >= KW_MANY_READERS || usage->read_qps >= MANY_READS_QPS;
    double reads = batched ? KW_MAX(usage->read_qps * KW_LONGEST_GAP_US / 1e6, 1) : 1;
    /* With other traffic, Redis is woken for the reads anyway, but a fence wakes it once more. */
    return reads * (READ_NS + usage->reply_ns) >= FENCE_NS + (input->share < 0.5 ? WAKING_NS : 0);
}

static struct kw_relief_plan plan_automatically(const struct kw_plan_input *input)
{
    const struct kw_usage *usage = input->usage;
    bool pays = pays_for_a_fence(input), varied = usage->distinct > FEW_DISTINCT_READS;
    if (pays && varied && usage->distinct > usage->sampled / 2)
        return plan_for_distinct_reads(input);
    if (input->rule->max_staleness)
        return unless_paused(input, KW_RELIEF_CACHE, "max-staleness allows old replies");
    if (pays && usage->reply_ns >= FENCE_NS)
        return unless_paused(input, KW_RELIEF_CACHE, "the replies are large");
    if (pays && varied)
        return unless_paused(input, KW_RELIEF_CACHE, "the same few hundred reads keep coming");
    return (struct kw_relief_plan){KW_RELIEF_SHARED, CHEAP_READS, false};
}

struct kw_relief_plan kw_relief_plan_for(const struct kw_plan_input *input)
{
    static const enum kw_relief asked[] = {[KW_HOT_CACHE] = KW_RELIEF_CACHE,
                                           [KW_HOT_COPIES] = KW_RELIEF_COPIES,
                                           [KW_HOT_REPLICAS] = KW_RELIEF_REPLICAS};
    const struct kw_rule *rule = input->rule;
    if (rule->hot_action == KW_HOT_REPORT) {
        const char *reason =
            rule->mode == KW_MODE_OBSERVE ? "the rule only observes" : "hot-action is report";
        return (struct kw_relief_plan){KW_RELIEF_REPORT, reason, true};
    }
    if (input->write_qps > MOST_WRITE_QPS)
        return (struct kw_relief_plan){KW_RELIEF_SHARED, WRITTEN_OFTEN, true};
    if (rule->hot_action == KW_HOT_AUTO && !input->split)
        return plan_automatically(input);
    struct kw_relief_plan plan =
        input->split
            ? unless_paused(input, KW_RELIEF_CACHE, "a split or compressed key needs a cache")
            : unless_paused(input, asked[rule->hot_action], "hot-action asks for it");
    plan.forced = true;
    return plan;
}
