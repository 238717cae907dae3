/* Hot-key detection, on simulated workers and a simulated clock. */
#include "policy/heat/history.h"

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>

#include <cmocka.h>

enum {
    MOST_WORKERS = 8,
    START_MS = 1000000
};

static struct {
    struct kw_rule rule;
    struct kw_hot_table *table;
    struct kw_meter meters[MOST_WORKERS];
    struct kw_history history;
    uint32_t workers, stalled;
    uint64_t now_ms, client;
    uint16_t node;
    unsigned short random[3];
} sim;

static int stop(void **state KW_UNUSED)
{
    for (uint32_t i = 0; i < sim.workers; i++)
        kw_meter_stop(&sim.meters[i]);
    kw_hot_table_free(sim.table);
    kw_history_clear(&sim.history);
    memset(&sim, 0, sizeof sim);
    return 0;
}

static void start(uint32_t workers, uint64_t hot_qps, double hot_share)
{
    stop(NULL);
    sim.rule = (struct kw_rule){
        .hot_qps = hot_qps, .hot_share = hot_share, .hot_floor = 500, .hot_window = 1000};
    sim.workers = workers;
    sim.now_ms = START_MS;
    sim.random[0] = (unsigned short)workers;
    sim.table = kw_hot_table_new(workers, sim.now_ms);
    for (uint32_t i = 0; i < workers; i++)
        kw_meter_start(&sim.meters[i], workers, i, sim.now_ms);
}

static void hit_name(struct kw_str key, uint32_t db, bool writes)
{
    struct kw_meter *meter = &sim.meters[(uint32_t)nrand48(sim.random) % sim.workers];
    if (kw_meter_skips(meter, 1) || !kw_meter_count(meter, kw_key_id(db, key), writes))
        return;
    struct kw_heat_sample sample = {.key = key, .db = db, .node = sim.node, .writes = writes};
    sample.request_bytes = 30;
    sample.rule = &sim.rule;
    sample.sender = (struct kw_heat_sender){writes ? "set" : "get", sim.client, "", "", "app"};
    kw_meter_sample(meter, &sample, sim.now_ms);
}

static void hit(uint32_t key, uint32_t times)
{
    while (times--)
        hit_name((struct kw_str){(const char *)&key, sizeof key}, 0, false);
}

static void pass(uint64_t ms)
{
    struct kw_policy_summary summary = {.least_hot_qps = sim.rule.hot_qps,
                                        .least_hot_floor = sim.rule.hot_floor,
                                        .least_hot_share = sim.rule.hot_share,
                                        .least_hot_window = sim.rule.hot_window};
    while (ms--) {
        sim.now_ms++;
        for (uint32_t i = sim.stalled; i < sim.workers; i++)
            if (sim.now_ms % KW_HEAT_TICK_MS == i % 3 &&
                kw_hot_table_merge(sim.table, i, &sim.meters[i], &summary, sim.now_ms))
                kw_history_record(&sim.history, sim.table, sim.now_ms);
    }
}

static void steady(uint32_t key, uint32_t hits_a_ms, uint64_t ms)
{
    for (; ms; ms--, pass(1))
        hit(key, hits_a_ms);
}

static const struct kw_heat *heat_of(uint32_t key)
{
    return kw_hot_table_find(sim.table,
                             kw_key_id(0, (struct kw_str){(const char *)&key, sizeof key}));
}

static bool is_hot(uint32_t key)
{
    return heat_of(key) && heat_of(key)->hot;
}

static void assert_near(double value, double expected, double tolerance)
{
    if (fabs(value - expected) > expected * tolerance)
        fail_msg("%f is not within %.0f%% of %f", value, tolerance * 100, expected);
}

static void window_sums_only_its_span(void **state KW_UNUSED)
{
    struct kw_window window = kw_window_make(1000);
    kw_window_add(&window, 0, 10000, 10000);
    assert_near(kw_window_sum(&window, 10000, 1000), 1000, 1e-9);
    assert_near(kw_window_sum(&window, 10525, 1000), 475, 1e-9);
    kw_window_add(&window, 100, 200, 5); /* too old */
    kw_window_add(&window, 90000, 90000, 7);
    assert_near(kw_window_sum(&window, 90050, 1000), 7, 1e-9);
    assert_true(kw_window_sum(&window, 92000, 1000) == 0);
}

static void a_low_threshold_is_exact(void **state KW_UNUSED)
{
    for (uint32_t workers = 1; workers <= MOST_WORKERS; workers++) {
        start(workers, 100, INFINITY);
        hit(1, 100);
        hit(2, 101);
        pass(160);
        assert_false(is_hot(1));
        assert_true(is_hot(2));
        assert_near(heat_of(2)->qps, 101, 1e-6);
    }
}

/* Ranks from 1 to 10,000,000 with an exponent of 1. */
#define ZIPF_LOG log(1e7 + 1)

static double zipf_part(uint32_t rank)
{
    return log((rank + 1.0) / rank) / ZIPF_LOG;
}

static void check_zipf(uint32_t workers, uint32_t hits_a_ms)
{
    enum {
        RANKS = 200
    };
    start(workers, 5000, 0.1);
    /* Other keys first, so that sampling is at its sparsest when the load begins. */
    for (uint32_t ms = 0; ms < 200; ms++, pass(1))
        for (uint32_t i = 0; i < hits_a_ms; i++)
            hit(20000000 + ms * hits_a_ms + i, 1);
    uint32_t truth[RANKS] = {0};
    for (uint32_t ms = 1; ms <= 2000; ms++) {
        for (uint32_t i = 0; i < hits_a_ms; i++) {
            uint32_t rank = (uint32_t)exp(erand48(sim.random) * ZIPF_LOG);
            hit(rank, 1);
            if (rank < RANKS && ms > 1000)
                truth[rank]++;
        }
        pass(1);
        for (uint32_t rank = 1; rank < RANKS && ms % 50 == 0; rank++) {
            double qps = zipf_part(rank) * hits_a_ms * 1000;
            assert_false(qps <= 4000 && is_hot(rank));
            assert_false(qps >= 6000 && ms >= 1000 && !is_hot(rank));
        }
    }
    pass(2);
    uint32_t hot = 0;
    for (uint32_t rank = 1; rank < RANKS; rank++) {
        if (is_hot(rank))
            assert_near(heat_of(rank)->qps, truth[rank], 0.01);
        hot += is_hot(rank);
    }
    const struct kw_heat *hottest[KW_HOT_TABLE_KEYS];
    assert_int_equal(kw_hot_table_hottest(sim.table, hottest), hot);
    assert_near(heat_of(1)->share, zipf_part(1), 0.05);
}

static void zipf_is_judged_within_one_window(void **state KW_UNUSED)
{
    check_zipf(1, 200);
    check_zipf(1, 2000);
    check_zipf(8, 2000);
}

static void a_key_cannot_hide_in_periodic_traffic(void **state KW_UNUSED)
{
    start(1, 5000, INFINITY);
    for (uint32_t ms = 0, other = 100; ms < 1000; ms++, pass(1))
        for (uint32_t i = 0; i < 1200; i++)
            hit(i % 200 == 7 ? 1 : other++, 1);
    assert_true(is_hot(1));
    assert_true(sim.meters[0].stride > 16);
}

static void a_share_is_of_the_keys_own_node(void **state KW_UNUSED)
{
    start(2, 5000, 0.1);
    for (uint32_t ms = 0, other = 100; ms < 1500; ms++, pass(1)) {
        sim.node = 0;
        hit(1, 1);
        for (uint32_t i = 0; i < 99; i++)
            hit(other++, 1);
        sim.node = 1;
        hit(2, 1);
        hit(3, ms % 4 == 0); /* a large share, but under the floor */
        hit(other++, 1);
    }
    assert_false(is_hot(1));
    assert_false(is_hot(3));
    assert_true(is_hot(2));
    assert_near(heat_of(2)->share, 1 / 2.25, 0.2);
}

static void a_key_cools_without_flapping(void **state KW_UNUSED)
{
    start(2, 10000, INFINITY);
    for (int i = 0; i < 4; i++) {
        steady(1, 11, 1500);
        steady(1, 9, 1500);
    }
    assert_int_equal(sim.table->flagged_count, 1);
    steady(1, 8, 2000);
    assert_false(is_hot(1));
    pass(3000);
    assert_null(sim.table->keys);
    assert_int_equal(sim.meters[0].tracked, 0);
}

static void windows_of_any_length_work(void **state KW_UNUSED)
{
    static const uint64_t windows[] = {100, 330, 5000, 60000};
    for (size_t i = 0; i < KW_COUNT(windows); i++) {
        start(2, 2500, INFINITY);
        sim.rule.hot_window = windows[i];
        steady(1, 2, windows[i] * 2);
        assert_int_equal(sim.table->flagged_count, 0);
        steady(1, 3, windows[i] + 100);
        assert_true(is_hot(1));
        assert_near(heat_of(1)->qps, 3000, 0.05);
    }
}

static void a_changed_rule_applies(void **state KW_UNUSED)
{
    start(1, 5000, INFINITY);
    steady(1, 2, 1000);
    sim.rule.hot_qps = 1000;
    sim.rule.hot_window = 500;
    steady(1, 2, 100);
    assert_true(is_hot(1));
    sim.rule.hot_qps = KW_UNLIMITED;
    steady(1, 2, 2000);
    assert_false(is_hot(1));
}

static void a_stalled_worker_delays_nothing_for_long(void **state KW_UNUSED)
{
    start(2, 1000, INFINITY);
    sim.stalled = 1;
    steady(1, 10, 600);
    assert_true(is_hot(1));
    sim.stalled = 0;
    steady(1, 10, 500);
    assert_near(heat_of(1)->qps, 10000, 0.05);
}

static void the_fastest_key_wins_a_place_in_full_tables(void **state KW_UNUSED)
{
    start(1, 5, INFINITY);
    for (uint32_t ms = 0; ms < 2500; ms++, pass(1)) {
        for (uint32_t i = 0; i < 50; i++)
            hit(100 + (ms * 50 + i) % 5000, 1);
        hit(1, ms >= 1200);
    }
    const struct kw_heat *hot[KW_HOT_TABLE_KEYS];
    assert_in_range(kw_hot_table_hottest(sim.table, hot), 500, KW_HOT_TABLE_KEYS);
    assert_ptr_equal(hot[0], heat_of(1));
    assert_near(hot[0]->qps, 1000, 0.05);
}

static void databases_and_long_names_stay_apart(void **state KW_UNUSED)
{
    static const char name[3 * KW_HEAT_NAME_MAX];
    start(1, 100, INFINITY);
    for (int i = 0; i < 90; i++) {
        hit_name((struct kw_str){name, sizeof name}, 0, false);
        hit_name((struct kw_str){name, sizeof name}, 1, false);
        hit_name((struct kw_str){name, sizeof name - 1}, 0, false);
        hit_name((struct kw_str){name, sizeof name}, 1, false);
    }
    pass(100);
    const struct kw_heat *hot[KW_HOT_TABLE_KEYS];
    assert_int_equal(kw_hot_table_hottest(sim.table, hot), 1);
    assert_int_equal(hot[0]->info.db, 1);
    assert_true(hot[0]->info.truncated);
    assert_int_equal(hot[0]->info.name.len, KW_HEAT_NAME_MAX);
}

static void the_top_client_and_command_stand_out(void **state KW_UNUSED)
{
    start(3, 5000, INFINITY);
    for (uint32_t ms = 0; ms < 2000; ms++, pass(1)) {
        for (uint32_t i = 0; i < 100; i++) {
            sim.client = i < 40 ? 7 : 100 + (uint64_t)nrand48(sim.random) % 500;
            hit_name(KW_STR("k"), 0, i % 4 != 0);
        }
    }
    const struct kw_heat *heat = sim.table->keys;
    assert_true(kw_heat_is_writes(heat));
    assert_near(heat->write_qps, 75000, 0.01);
    assert_near(kw_heat_bytes_a_second(heat), 3e6, 0.01);
    uint32_t places[KW_TOP_SIZE];
    kw_top_rank(&heat->senders.clients, places);
    assert_int_equal(heat->senders.clients.ids[places[0]], 7);
    assert_string_equal(heat->senders.client_names[places[0]].name, "app");
    assert_near(kw_top_share(&heat->senders.clients, places[0]), 0.4, 0.1);
    kw_top_rank(&heat->senders.commands, places);
    assert_string_equal(heat->senders.command_names[places[0]], "set");
}

static void noise_does_not_push_an_incident_out_of_the_history(void **state KW_UNUSED)
{
    start(1, 100, INFINITY);
    steady(1, 50, 3000);
    pass(5000);
    steady(1, 20, 2000);
    assert_int_equal(sim.history.count, 1);
    for (uint32_t key = 2; key < 3 * KW_HISTORY_PERIODS; key++, pass(100))
        hit(key, 150);
    assert_int_equal(sim.history.count, KW_HISTORY_PERIODS);
    const struct kw_hot_period *incident = &sim.history.periods[0];
    assert_near(incident->peak->qps, 50000, 0.01);
    assert_near(incident->hits, 190000, 0.05);
    assert_in_range(incident->first_ms, START_MS, START_MS + 100);
}

int main(void)
{
    kw_hash_seed(KW_STR("heat"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(window_sums_only_its_span),
        cmocka_unit_test(a_low_threshold_is_exact),
        cmocka_unit_test(zipf_is_judged_within_one_window),
        cmocka_unit_test(a_key_cannot_hide_in_periodic_traffic),
        cmocka_unit_test(a_share_is_of_the_keys_own_node),
        cmocka_unit_test(a_key_cools_without_flapping),
        cmocka_unit_test(windows_of_any_length_work),
        cmocka_unit_test(a_changed_rule_applies),
        cmocka_unit_test(a_stalled_worker_delays_nothing_for_long),
        cmocka_unit_test(the_fastest_key_wins_a_place_in_full_tables),
        cmocka_unit_test(databases_and_long_names_stay_apart),
        cmocka_unit_test(the_top_client_and_command_stand_out),
        cmocka_unit_test(noise_does_not_push_an_incident_out_of_the_history),
    };
    return cmocka_run_group_tests(tests, NULL, stop);
}
