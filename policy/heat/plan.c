#include "policy/heat/plan.h"

#include "protocol/hash.h"

#include <stdio.h>

const char *const kw_step_names[KW_STEP_COUNT] = {"report", "shared", "cache", "copies",
                                                  "replicas"};

#define WRITTEN_OFTEN "the key is written too often for a stand-in to pay off"

enum {
    /* Redis's time, roughly: */
    READ_NS = 1000,
    KILOBYTE_NS = 500,
    ELEMENT_NS = 60,
    FENCE_NS = 6000,
    WAKING_NS = 14000,

    FEW_QUESTIONS = 8,
    CROWD_QPS = 50000,
    RETRY_BETTER_MS = 60000,
    MOST_WRITE_QPS = 10,
    SHORT_LIVES_ALLOWED = 2
};

void kw_usage_sample(struct kw_usage *usage, struct kw_str request)
{
    uint64_t hash = kw_hash(request);
    usage->question_bits[hash / 64 % KW_COUNT(usage->question_bits)] |= 1ULL << hash % 64;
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
    if (usage->asked == KW_QUESTION_SAMPLE || now_ms >= usage->sampled_ms + 1000) {
        usage->distinct = take_bits(usage->question_bits, KW_COUNT(usage->question_bits));
        usage->sampled = usage->asked;
        usage->asked = 0;
        usage->sampled_ms = now_ms;
    }
}

void kw_setbacks_bar(struct kw_setbacks *setbacks, enum kw_step step, uint64_t until_ms,
                     struct kw_str reason)
{
    for (enum kw_step each = KW_STEP_CACHE; each < KW_STEP_COUNT; each++) {
        struct kw_bar *bar = &setbacks->bars[each];
        if ((step == each || step == KW_STEP_COUNT) && until_ms > bar->until_ms) {
            bar->until_ms = until_ms;
            snprintf(bar->reason, sizeof bar->reason, "%.*s", (int)reason.len, reason.ptr);
        }
    }
}

void kw_setbacks_written(struct kw_setbacks *setbacks, enum kw_step step, uint64_t setup_ms,
                         uint64_t life_ms, uint64_t now_ms)
{
    if (life_ms >= (step == KW_STEP_CACHE ? 100 : 200) + 4 * setup_ms) {
        setbacks->short_lives = 0;
        return;
    }
    /* Making stand-ins in vain may take a fifth of the time at first, and ever less. */
    uint64_t pause_ms = 4 * setup_ms;
    if (++setbacks->short_lives > SHORT_LIVES_ALLOWED)
        pause_ms = (pause_ms + 1000) << KW_MIN(setbacks->short_lives - SHORT_LIVES_ALLOWED - 1, 2);
    kw_setbacks_bar(setbacks, KW_STEP_COUNT, now_ms + pause_ms, KW_STR(WRITTEN_OFTEN));
}

static struct kw_relief_plan unless_barred(const struct kw_situation *situation, enum kw_step step,
                                           const char *reason)
{
    const struct kw_bar *bar = &situation->setbacks->bars[step];
    if (situation->now_ms < bar->until_ms)
        return (struct kw_relief_plan){KW_STEP_SHARED, bar->reason, false};
    return (struct kw_relief_plan){step, reason, false};
}

static struct kw_relief_plan plan_for_many_questions(const struct kw_situation *situation)
{
    for (enum kw_step step = situation->other_primaries ? KW_STEP_COPIES : KW_STEP_REPLICAS;
         step <= KW_STEP_REPLICAS; step++) {
        /* A stand-in that works is seldom given up for one that has failed. */
        uint64_t until_ms = situation->setbacks->bars[step].until_ms;
        if (until_ms && situation->current > KW_STEP_SHARED && situation->current != step)
            until_ms += RETRY_BETTER_MS;
        if (situation->now_ms >= until_ms)
            return (struct kw_relief_plan){step, "most reads differ, so other nodes take them",
                                           false};
    }
    return unless_barred(situation, KW_STEP_CACHE,
                         "most reads differ, and no other node can take them");
}

/* Whether the reads that gather for one fence would cost Redis more than the fence. */
static bool pays_for_a_fence(const struct kw_situation *situation)
{
    const struct kw_usage *usage = situation->usage;
    bool crowded = usage->readers >= KW_CROWD || usage->read_qps >= CROWD_QPS;
    double reads = crowded ? KW_MAX(usage->read_qps * KW_LONGEST_GAP_US / 1e6, 1) : 1;
    /* With other traffic, the reads ride in batches that go anyway, and a fence is one more. */
    return reads * (READ_NS + usage->reply_ns) >=
           FENCE_NS + (situation->share < 0.5 ? WAKING_NS : 0);
}

static struct kw_relief_plan plan_automatically(const struct kw_situation *situation)
{
    const struct kw_usage *usage = situation->usage;
    bool pays = pays_for_a_fence(situation), varied = usage->distinct > FEW_QUESTIONS;
    if (pays && varied && usage->distinct > usage->sampled / 2)
        return plan_for_many_questions(situation);
    if (situation->rule->max_staleness)
        return unless_barred(situation, KW_STEP_CACHE, "max-staleness allows old replies");
    if (pays && usage->reply_ns >= FENCE_NS)
        return unless_barred(situation, KW_STEP_CACHE, "the replies are large");
    if (pays && varied)
        return unless_barred(situation, KW_STEP_CACHE, "the same few hundred reads keep coming");
    return (struct kw_relief_plan){KW_STEP_SHARED, "the reads cost Redis no more than a fence",
                                   false};
}

struct kw_relief_plan kw_relief_plan_for(const struct kw_situation *situation)
{
    static const enum kw_step asked[] = {[KW_HOT_CACHE] = KW_STEP_CACHE,
                                         [KW_HOT_COPIES] = KW_STEP_COPIES,
                                         [KW_HOT_REPLICAS] = KW_STEP_REPLICAS};
    const struct kw_rule *rule = situation->rule;
    if (rule->hot_action == KW_HOT_REPORT) {
        const char *reason =
            rule->mode == KW_MODE_OBSERVE ? "the rule only observes" : "hot-action is report";
        return (struct kw_relief_plan){KW_STEP_REPORT, reason, true};
    }
    if (situation->write_qps > MOST_WRITE_QPS)
        return (struct kw_relief_plan){KW_STEP_SHARED, WRITTEN_OFTEN, true};
    if (rule->hot_action == KW_HOT_AUTO && !situation->split)
        return plan_automatically(situation);
    struct kw_relief_plan plan =
        situation->split
            ? unless_barred(situation, KW_STEP_CACHE, "a split or compressed key needs a cache")
            : unless_barred(situation, asked[rule->hot_action], "hot-action asks for it");
    plan.forced = true;
    return plan;
}
