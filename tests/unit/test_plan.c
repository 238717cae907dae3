/* The choice of relief, and the replies that an offload's proof rests on. */
#include "policy/heat/copy.h"
#include "policy/heat/fence.h"
#include "policy/heat/plan.h"
#include "protocol/hash.h"
#include "protocol/slot.h"

#include <setjmp.h>

#include <cmocka.h>

static const struct kw_rule automatic;
static const struct kw_backoff no_setbacks;

/* One second of reads, a thousand a tick. */
static struct kw_usage usage_of(uint32_t clients, uint32_t questions, size_t reply_bytes)
{
    struct kw_usage usage = {0};
    for (uint32_t i = 0; i < 20000; i++) {
        uint32_t question = i % questions;
        kw_usage_read(&usage, i % clients, (struct kw_str){(char *)&question, sizeof question});
        if (i % 1000 == 999)
            kw_usage_tick(&usage, clients, (i + 1) / 20);
    }
    kw_usage_reply(&usage, reply_bytes, 0);
    return usage;
}

/* Clients that each wait for their reply. Returns how many of 1,000 batches waited out the gap. */
static uint32_t gaps_waited(struct kw_batch_delay *delay, uint32_t clients, uint32_t *last_size)
{
    uint32_t waited = 0;
    for (uint64_t first = delay->batch + 1, batch = first; batch < first + 1000; batch++) {
        uint32_t size = 0, gap_us = KW_LONGEST_GAP_US;
        for (; size < clients && gap_us == KW_LONGEST_GAP_US; size++)
            gap_us = kw_batch_delay_join(delay, batch, batch);
        waited += gap_us == KW_LONGEST_GAP_US;
        *last_size = size;
    }
    return waited;
}

static void a_batch_waits_for_as_many_clients_as_there_are(void **state KW_UNUSED)
{
    static const uint32_t crowds[][2] = {{50, 50}, {1000, 64}, {8, 8}, {1, 1}};
    struct kw_batch_delay delay = {0};
    for (size_t i = 0; i < KW_COUNT(crowds); i++) {
        uint32_t size;
        assert_in_range(gaps_waited(&delay, crowds[i][0], &size), 0, 50);
        assert_int_equal(size, crowds[i][1]);
    }
}

static void a_client_that_reconnects_is_no_crowd(void **state KW_UNUSED)
{
    struct kw_usage usage = {0};
    for (uint64_t id = 0; id < 1000; id++)
        kw_usage_read(&usage, id, KW_STR("get"));
    kw_usage_tick(&usage, 1, 50);
    assert_int_equal(usage.readers, 1);
}

static void auto_takes_the_cheapest_step_that_helps(void **state KW_UNUSED)
{
    static const struct {
        uint32_t clients, questions, reply_bytes, write_qps;
        bool cluster;
        enum kw_relief relief;
    } rows[] = {
        {50, 1, 512, 0, true, KW_RELIEF_SHARED},     {50, 1, 20000, 0, true, KW_RELIEF_CACHE},
        {50, 1, 20000, 100, true, KW_RELIEF_SHARED}, {50, 100, 10, 0, true, KW_RELIEF_CACHE},
        {50, 9999, 10, 0, true, KW_RELIEF_COPIES},   {50, 9999, 10, 0, false, KW_RELIEF_REPLICAS},
        {1, 9999, 10, 0, true, KW_RELIEF_SHARED},
    };
    for (size_t i = 0; i < KW_COUNT(rows); i++) {
        struct kw_usage usage = usage_of(rows[i].clients, rows[i].questions, rows[i].reply_bytes);
        struct kw_plan_input input = {&automatic,   &usage,
                                      &no_setbacks, .write_qps = rows[i].write_qps,
                                      .share = 1,   .other_primaries = rows[i].cluster};
        assert_int_equal(kw_relief_plan_for(&input).relief, rows[i].relief);
    }
}

static void cheap_reads_among_other_traffic_get_no_offload(void **state KW_UNUSED)
{
    struct kw_usage usage = usage_of(50, 9999, 10);
    struct kw_plan_input input = {&automatic, &usage, &no_setbacks, .share = 0.1};
    assert_int_equal(kw_relief_plan_for(&input).relief, KW_RELIEF_SHARED);
}

static void setbacks_bar_a_step_for_a_time(void **state KW_UNUSED)
{
    struct kw_usage usage = usage_of(50, 9999, 10);
    struct kw_backoff backoff = {0};
    struct kw_plan_input input = {&automatic, &usage, &backoff, .share = 1, .now_ms = 10};
    kw_backoff_pause(&backoff, KW_RELIEF_REPLICAS, 20, KW_STR("none"));
    for (int writes = 0; writes < 3; writes++) {
        assert_int_equal(kw_relief_plan_for(&input).relief, KW_RELIEF_CACHE);
        kw_backoff_after_write(&backoff, KW_RELIEF_CACHE, 0, 5, 10);
    }
    assert_int_equal(kw_relief_plan_for(&input).relief, KW_RELIEF_SHARED);
    input.now_ms = 1010;
    assert_int_equal(kw_relief_plan_for(&input).relief, KW_RELIEF_REPLICAS);
}

static bool holds(bool exists, const char *text)
{
    struct kw_str replies = kw_str_of(text);
    int64_t ttl_ms;
    return kw_fence_held(&(struct kw_watch){.exists = exists}, &replies, &ttl_ms);
}

static void a_fence_holds_only_on_a_clear_yes(void **state KW_UNUSED)
{
    assert_true(holds(true, ":-1\r\n=22\r\ntxt:id=3 flags=t db=0\n\r\n"));
    assert_true(holds(false, ":-2\r\n$19\r\nname=d flags=N id=d\r\n"));
    assert_false(holds(true, ":-2\r\n$7\r\nflags=t\r\n"));
    assert_false(holds(false, ":5\r\n$7\r\nflags=t\r\n"));
    assert_false(holds(true, ":-1\r\n$8\r\nflags=td\r\n"));
    assert_false(holds(true, ":-1\r\n-NOPERM no\r\n"));
    assert_false(holds(true, "-UNCERTAIN lost\r\n"));
    assert_false(holds(true, ":-1\r\n"));
}

static void field_ttls_are_supposed_unless_ruled_out(void **state KW_UNUSED)
{
    assert_false(kw_field_ttls_possible(KW_STR("+listpack\r\n-NOPERM no\r\n"), 0));
    assert_true(kw_field_ttls_possible(KW_STR("+hashtable\r\n-NOPERM no\r\n"), 0));
    struct kw_str info = KW_STR("+hashtable\r\n$85\r\ndb0:keys=1\r\ndb1:keys=1,subexpiry=0\r\n"
                                "db2:subexpiry=1\r\ndb3:keys_with_volatile_items=2\r\n\r\n");
    for (uint32_t db = 0; db < 5; db++)
        assert_int_equal(kw_field_ttls_possible(info, db), db >= 2);
}

static void copies_are_hidden_in_the_slot_asked_for(void **state KW_UNUSED)
{
    static const char *const keys[] = {"k", "{tag}k", "{}", "}{", ""};
    for (size_t i = 0; i < KW_COUNT(keys); i++) {
        KW_SCOPED_BUF(name);
        kw_copy_name(&name, kw_str_of(keys[i]), 77, 1, 5461);
        assert_true(kw_name_is_hidden(kw_buf_str(&name)));
        assert_int_equal(kw_key_slot(kw_buf_str(&name)), 5461);
    }
}

int main(void)
{
    kw_hash_seed(KW_STR("plan"));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_batch_waits_for_as_many_clients_as_there_are),
        cmocka_unit_test(a_client_that_reconnects_is_no_crowd),
        cmocka_unit_test(auto_takes_the_cheapest_step_that_helps),
        cmocka_unit_test(cheap_reads_among_other_traffic_get_no_offload),
        cmocka_unit_test(setbacks_bar_a_step_for_a_time),
        cmocka_unit_test(a_fence_holds_only_on_a_clear_yes),
        cmocka_unit_test(field_ttls_are_supposed_unless_ruled_out),
        cmocka_unit_test(copies_are_hidden_in_the_slot_asked_for),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
