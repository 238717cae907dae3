/* The tables that admission keeps about keys. */
#include "policy/limits/estimates.h"
#include "policy/limits/growing_keys.h"
#include "policy/limits/offenders.h"
#include "policy/limits/rate.h"

#include <setjmp.h>

#include <cmocka.h>

enum {
    LIMIT = 20,
    WRITERS = 8
};

static uint32_t random_below(uint32_t bound)
{
    static uint64_t seed = 1;
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (seed >> 33) % bound;
}

static uint64_t id_of(uint64_t number)
{
    return kw_key_id(0, (struct kw_str){(const char *)&number, sizeof number});
}

/* Pushes one element at a time, a step whenever it is picked. */
struct writer {
    enum {
        IDLE,
        PROBING,
        PROBED,
        SENT,
        RUN
    } phase;
    struct kw_finding finding;
};

struct model {
    struct kw_estimate *estimate;
    uint64_t length, refused;
};

static void step(struct model *model, struct writer *writer, const struct kw_room_request *wanted)
{
    enum kw_room room;
    switch (writer->phase) {
    case IDLE:
        room = kw_estimate_try(model->estimate, wanted);
        writer->finding.mark = kw_estimate_mark(model->estimate, wanted->now_ms);
        writer->phase = room == KW_ROOM_RESERVED ? SENT : room == KW_ROOM_WAIT ? IDLE : PROBING;
        break;
    case PROBING:
        writer->finding.after.length = model->length;
        writer->phase = PROBED;
        break;
    case PROBED:
        kw_estimate_measured(model->estimate, &writer->finding.mark, KW_TYPE_LIST,
                             writer->finding.after, false);
        writer->finding.after.length++;
        room = kw_estimate_decide(model->estimate, wanted, &writer->finding);
        assert_true(room != KW_ROOM_NONE || writer->finding.after.length > LIMIT);
        model->refused += room == KW_ROOM_NONE;
        writer->phase = room == KW_ROOM_RESERVED ? SENT : IDLE;
        break;
    case SENT:
        assert_true(++model->length <= LIMIT);
        writer->phase = RUN;
        break;
    case RUN:
        kw_estimate_settle(model->estimate, (struct kw_reserved){.size = wanted->growth},
                           wanted->growth);
        writer->phase = IDLE;
        break;
    }
}

static void no_interleaving_passes_the_limit(KW_UNUSED void **state)
{
    atomic_uint count = 0;
    struct kw_estimates *estimates = kw_estimates_new(&count);
    struct model model = {.estimate = kw_estimate_pin(estimates, 1, 0)};
    struct writer writers[WRITERS];
    for (size_t i = 0; i < WRITERS; i++)
        writers[i] = (struct writer){.finding = {.grows = true, .precise = true}};
    for (uint64_t turn = 0; turn < 500000; turn++) {
        uint32_t who = random_below(WRITERS);
        struct kw_room_request wanted = {who + 1, KW_TYPE_LIST, {1, 0}, {LIMIT, KW_UNLIMITED},
                                         {0},     turn / 100};
        step(&model, &writers[who], &wanted);
        if (!random_below(200))
            model.length = random_below(model.length + 1);
    }
    assert_true(model.refused > 1000);
    kw_estimate_unpin(model.estimate);
    kw_estimates_free(estimates);
}

static void an_estimate_ends_with_time_growth_or_an_unknown_write(KW_UNUSED void **state)
{
    atomic_uint count = 0;
    struct kw_estimates *estimates = kw_estimates_new(&count);
    struct kw_estimate *estimate = kw_estimate_pin(estimates, 1, 0);
    for (int cause = 0; cause < 4; cause++) {
        struct kw_mark mark = kw_estimate_mark(estimate, 0);
        struct kw_room_request wanted = {1, KW_TYPE_SET, {60, 0}, {1600, KW_UNLIMITED}, {0}, 0};
        kw_estimate_measured(estimate, &mark, KW_TYPE_SET, (struct kw_size){0}, false);
        for (int i = 0; i <= (cause == 0); i++) {
            assert_int_equal(kw_estimate_try(estimate, &wanted), KW_ROOM_RESERVED);
            kw_estimate_settle(estimate, (struct kw_reserved){.size = wanted.growth},
                               wanted.growth);
        }
        wanted.now_ms = cause == 1 ? KW_ESTIMATE_LEASE_MS : 0;
        if (cause == 2)
            assert_true(kw_estimates_forget(estimates, 1));
        if (cause == 3)
            kw_estimates_forget_all(estimates);
        assert_int_equal(kw_estimate_try(estimate, &wanted), KW_ROOM_UNKNOWN);
    }
    for (uint64_t key = 0; key < 200000; key++)
        kw_estimate_unpin(kw_estimate_pin(estimates, id_of(key), 0));
    assert_in_range(count, 1000, 33000);
    kw_estimates_sweep(estimates, KW_ESTIMATE_LEASE_MS);
    assert_int_equal(count, 1);
    kw_estimate_unpin(estimate);
    kw_estimates_free(estimates);
}

static uint64_t drain(struct kw_rates *rates, uint64_t id, uint64_t rate, uint64_t now_ms)
{
    uint64_t taken = 0;
    while (kw_rate_spend(rates, id, rate, now_ms, 1))
        taken++;
    return taken;
}

static void a_bucket_holds_one_second(KW_UNUSED void **state)
{
    struct kw_rates *rates = kw_rates_new();
    const uint64_t wrap_ms = UINT64_MAX / 16000000;
    for (uint64_t rate = 12; rate < 100000; rate *= 7) {
        assert_int_equal(drain(rates, 1, rate, wrap_ms - 100), rate);
        assert_int_equal(drain(rates, 1, rate, wrap_ms + 400), rate / 2);
        kw_rate_spend(rates, 1, rate, wrap_ms + 400, -1);
        assert_int_equal(drain(rates, 1, rate, wrap_ms + 400), 1);
        assert_int_equal(drain(rates, 1, rate, wrap_ms + 9000), rate);
    }
    drain(rates, 2, 10, 0);
    for (uint64_t key = 0; key < 1000000; key++)
        assert_true(kw_rate_spend(rates, id_of(key), 10, 0, 1));
    assert_false(kw_rate_spend(rates, 2, 10, 0, 1));
    free(rates);
}

static void a_growing_key_stands_out_among_many(KW_UNUSED void **state)
{
    static struct kw_growing_keys growing;
    const struct kw_size one = {1, 10}, limit = {5000, KW_UNLIMITED};
    int sampled = 0;
    int writes = 0;
    do {
        for (int other = 0; other < 100; other++) {
            enum kw_probe_priority priority =
                kw_growing_keys_write(&growing, id_of(1 + random_below(1000000)), one, limit);
            assert_int_not_equal(priority, KW_PRIORITY_HIGH);
            sampled += priority == KW_PRIORITY_NORMAL;
        }
        writes++;
    } while (kw_growing_keys_write(&growing, id_of(0), one, limit) != KW_PRIORITY_HIGH);
    assert_in_range(writes, 2500, 2600);
    assert_in_range(sampled, 150, 350);
    assert_int_equal(kw_growing_keys_measured(&growing, id_of(0), (struct kw_size){5100, 0}, limit),
                     100);
    /* Updates in place are not counted. */
    kw_growing_keys_write(&growing, id_of(0), one, limit);
    assert_int_equal(kw_growing_keys_measured(&growing, id_of(0), (struct kw_size){5100, 0}, limit),
                     0);
}

static void offenders_keep_the_recent_keys_and_the_busiest_clients(KW_UNUSED void **state)
{
    struct kw_offenders offenders = {0};
    for (uint64_t i = 1; i < 5000; i++) {
        kw_offenders_note(&offenders, i, KW_STR("once"), &(struct kw_sender){.id = 1}, 1);
        struct kw_sender sender = {.id = i % 2 ? 1 : i};
        kw_offenders_note(&offenders, 0, KW_STR("often"), &sender, 1)->refused++;
    }
    const struct kw_offender *ranked[KW_MOST_OFFENDERS];
    assert_int_equal(kw_offenders_rank(&offenders, ranked), KW_MOST_OFFENDERS);
    assert_int_equal(ranked[0]->refused, 4999);
    assert_int_equal(ranked[0]->senders[0].sender.id, 1);
    assert_int_equal(ranked[0]->senders[0].count, 2500);
    kw_offenders_clear(&offenders);
}

int main(void)
{
    kw_hash_seed(KW_STR("test"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_interleaving_passes_the_limit),
        cmocka_unit_test(an_estimate_ends_with_time_growth_or_an_unknown_write),
        cmocka_unit_test(a_bucket_holds_one_second),
        cmocka_unit_test(a_growing_key_stands_out_among_many),
        cmocka_unit_test(offenders_keep_the_recent_keys_and_the_busiest_clients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
