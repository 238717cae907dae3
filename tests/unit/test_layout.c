#include "policy/layout/batch.h"
#include "policy/layout/names.h"
#include "policy/layout/pace.h"
#include "policy/layout/registry.h"
#include "policy/layout/sizing.h"
#include "protocol/write.h"
#include "tests/unit/words.h"

#include <setjmp.h>

#include <cmocka.h>

#define PREFIX "k" KW_HIDDEN_MARK "{ABCD}0123456789abcdef:"

static void assert_text(struct kw_str text, const char *expected)
{
    assert_int_equal(text.len, strlen(expected));
    assert_memory_equal(text.ptr, expected, text.len);
}

/* An array of the parts between bars. */
static struct kw_value list_of(struct kw_buf *out, const char *parts)
{
    struct kw_str rest = kw_str_of(parts), items[32];
    size_t count = 0;
    while (rest.len)
        items[count++] = kw_str_cut(&rest, '|');
    kw_buf_clear(out);
    kw_write_command(out, items, count);
    return kw_value_of(kw_buf_str(out));
}

static void buckets_share_their_keys_slot(KW_UNUSED void **state)
{
    const char *keys[] = {"", "k", "a{b", "a}b", "{", "}{", "{tag}x", "a{b}{c}", "k:~keyweir~"};
    for (size_t at = 0; at < KW_COUNT(keys); at++) {
        struct kw_str key = kw_str_of(keys[at]), prefix;
        KW_SCOPED_BUF(name);
        kw_stem_of(&name, key);
        kw_buf_add(&name, KW_STR("0123456789abcdef:77"));
        int64_t index;
        assert_true(kw_key_can_split(key, true));
        assert_int_equal(kw_key_slot(kw_buf_str(&name)), kw_key_slot(key));
        assert_text(kw_hidden_owner(kw_buf_str(&name)), keys[at]);
        assert_true(kw_piece_parse(kw_buf_str(&name), &prefix, &index));
        assert_int_equal(index, 77);
        assert_int_equal(prefix.len, kw_buf_len(&name) - 2);
    }
    assert_false(kw_key_can_split(KW_STR("a{}b"), true));
    assert_true(kw_key_can_split(KW_STR("a{}b"), false));
    assert_false(kw_key_can_split(KW_STR(PREFIX "1"), false));
}

static void other_names_are_not_buckets(KW_UNUSED void **state)
{
    const char *names[] = {"0123456789abcdef:1",
                           KW_HIDDEN_MARK "registry",
                           PREFIX,
                           PREFIX "-1",
                           PREFIX "1x",
                           KW_HIDDEN_MARK "copy:1:0123456789abcdef:1"};
    struct kw_str prefix;
    int64_t index;
    for (size_t at = 0; at < KW_COUNT(names); at++)
        assert_false(kw_piece_parse(kw_str_of(names[at]), &prefix, &index));
}

static void stored_checksums_never_change(KW_UNUSED void **state)
{
    assert_int_equal(kw_element_crc(KW_STR("123456789")), 0xcbf43926);
    assert_int_equal(kw_element_crc(KW_STR("")), 0);
    assert_int_not_equal(kw_digest_add(0, KW_STR("ab"), KW_STR("c")),
                         kw_digest_add(0, KW_STR("a"), KW_STR("bc")));
}

static void markers_are_read_or_refused(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(text);
    struct kw_marker marker;
    struct kw_value fields =
        list_of(&text, KW_HIDDEN_MARK "|1|count|12|layout|set 7 96 64 " PREFIX "|old|0 " PREFIX);
    assert_int_equal(kw_marker_parse(fields, &marker), KW_MARKER_OK);
    assert_true(marker.type == KW_TYPE_SET && marker.count == 12 && marker.tag == 7);
    assert_true(marker.sizing == 96 && marker.layout.buckets == 64 && kw_marker_is_moving(&marker));
    assert_text(marker.layout.prefix, PREFIX);
    assert_false(kw_marker_names_other_key(&marker, KW_STR("k")));
    assert_true(kw_marker_names_other_key(&marker, KW_STR("other")));

    fields = list_of(&text, KW_HIDDEN_MARK "|1|count|12|layout|set 7 96 64 " PREFIX "|damaged|3");
    assert_int_equal(kw_marker_parse(fields, &marker), KW_MARKER_OK);
    assert_true(marker.lost == 3 && !kw_marker_is_moving(&marker));
    fields = list_of(&text, KW_HIDDEN_MARK "|2|count|1|layout|set 7 0 64 " PREFIX);
    assert_int_equal(kw_marker_parse(fields, &marker), KW_MARKER_UNKNOWN);

    const char *malformed[] = {
        KW_HIDDEN_MARK "|1|count|1|layout|set 7 0 64 " PREFIX "1",
        KW_HIDDEN_MARK "|1|count|1|layout|set 7 0 99999999 " PREFIX,
        KW_HIDDEN_MARK "|1",
        KW_HIDDEN_MARK "|1|count|-1|layout|set 7 0 64 " PREFIX,
        KW_HIDDEN_MARK "|1|count|1|layout|list 7 0 64 " PREFIX,
        KW_HIDDEN_MARK "|1|count|1|layout|set 7 0 0 " PREFIX,
        KW_HIDDEN_MARK "|1|count|1|layout|set 7 0 64 visible:",
    };
    for (size_t at = 0; at < KW_COUNT(malformed); at++)
        assert_int_equal(kw_marker_parse(list_of(&text, malformed[at]), &marker), KW_NO_MARKER);
    assert_int_equal(kw_marker_parse(list_of(&text, "field|1"), &marker), KW_NO_MARKER);
    assert_int_equal(kw_marker_of_reply(KW_STR("*0\r\n"), &marker), KW_NO_MARKER);
    assert_int_equal(kw_marker_of_reply(KW_STR("-WRONGTYPE x\r\n"), &marker), KW_NO_MARKER);
}

static void the_registry_follows_redis(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(text);
    struct kw_registry registry = {0};
    assert_true(kw_registry_update(
        &registry, list_of(&text, "version|1|stamp|s|born|b|p:user:?:*|5|k:a*|6"), 100));
    assert_non_null(kw_registry_match(&registry, KW_STR("user:1:x")));
    assert_null(kw_registry_match(&registry, KW_STR("user:11:x")));
    assert_null(kw_registry_match(&registry, KW_STR("ab")));
    assert_true(kw_registry_reached_by(&registry, KW_STR("user:*->f")));
    assert_true(kw_registry_reached_by(&registry, KW_STR("a*->f")));
    assert_false(kw_registry_reached_by(&registry, KW_STR("user:*")));
    assert_false(kw_registry_reached_by(&registry, KW_STR("item:*->f")));

    struct kw_entry *key = kw_registry_match(&registry, KW_STR("a*"));
    assert_true(kw_registry_update(&registry, list_of(&text, "version|1|k:a*|6"), 200));
    assert_true(key->listed);
    assert_int_equal(kw_registry_prune(&registry, 200), 1);
    assert_int_equal(kw_registry_prune(&registry, 201), 0);
    assert_null(kw_registry_match(&registry, KW_STR("user:1:x")));

    assert_true(kw_registry_update(&registry, list_of(&text, "version|2|k:a*|7"), 300));
    assert_true(registry.unknown_version);
    assert_true(kw_registry_update(&registry, kw_value_of(KW_STR(":9000000000000000\r\n")), 400));
    kw_registry_free(&registry);
}

static void the_registry_follows_its_changes(KW_UNUSED void **state)
{
    KW_SCOPED_BUF(text);
    struct kw_registry registry = {0};
    assert_true(kw_registry_update(&registry, list_of(&text, "stamp|b|k:old|1"), 100));
    struct kw_str changes = KW_STR("ut off\na b +5 k:old\nb c +9 k:x\nc d y\nc d -5 k:old");
    assert_true(kw_registry_follow(&registry, changes, KW_STR("d"), 200));
    assert_true(kw_registry_match(&registry, KW_STR("x\nc d y"))->listed);
    assert_false(kw_registry_match(&registry, KW_STR("old"))->listed);

    /* A writer that keeps no journal, and an entry of another kind. */
    assert_false(kw_registry_follow(&registry, changes, KW_STR("e"), 300));
    assert_false(kw_registry_follow(&registry, KW_STR("\nd e +3 z:*"), KW_STR("e"), 300));
    kw_registry_free(&registry);
}

static void chosen_counts_keep_buckets_small(KW_UNUSED void **state)
{
    assert_int_equal(kw_size_choose(1000000, 30, 512).buckets, 16384);
    for (uint64_t count = 1; count <= 100000000; count = count * 3 + 1) {
        for (uint64_t bytes = 1; bytes < 1000; bytes *= 3) {
            struct kw_bucket_count size = kw_size_choose(count, bytes, 64);
            struct kw_marker marker = {.count = count, .sizing = size.sizing};
            marker.layout.buckets = size.buckets;
            assert_false(kw_size_is_outgrown(&marker, KW_BUCKETS_AUTO));
            assert_true(size.sizing / size.buckets <= 48);
            assert_true(size.sizing / size.buckets * bytes < 10000);
            marker.count = size.sizing + 1;
            assert_true(kw_size_is_outgrown(&marker, KW_BUCKETS_OFF));
        }
    }
}

static void the_pace_follows_redis(KW_UNUSED void **state)
{
    struct kw_pacer pacer = {0};
    for (int step = 0; step < 30; step++)
        kw_pacer_learn(&pacer, 100, 100 + 5 * kw_pacer_batch(&pacer, KW_PACE_ADAPTIVE, 0), 1);
    assert_in_range(pacer.batch, 1000, 1400);
    uint64_t idle_gap = kw_pacer_gap_us(&pacer, KW_PACE_ADAPTIVE);
    assert_int_equal(kw_pacer_batch(&pacer, KW_PACE_GENTLE, 50000), 50);
    assert_int_equal(kw_pacer_gap_us(&pacer, KW_PACE_GENTLE), 100000);
    for (int step = 0; step < 30; step++)
        kw_pacer_learn(&pacer, 20000, 20000 + 25 * pacer.batch, 1);
    assert_in_range(pacer.batch, 200, 280);
    assert_true(kw_pacer_gap_us(&pacer, KW_PACE_ADAPTIVE) > 4 * idle_gap);
}

static enum kw_key_use use_of(const char *line, uint32_t position)
{
    const struct kw_call *call = call_of(line);
    return kw_key_use_of(call, kw_call_keys(call), position);
}

static void every_hash_and_set_command_is_provided_for(KW_UNUSED void **state)
{
    bool has_form[KW_CMD_COUNT] = {0};
    for (enum kw_command_id id = KW_CMD_UNKNOWN; (id = kw_variant_next(id));)
        has_form[id] = true;
    for (int id = 0; id < KW_CMD_COUNT; id++) {
        struct kw_call call = {.command = kw_command_get(id)};
        if (call.command->type == KW_TYPE_HASH || call.command->type == KW_TYPE_SET)
            assert_true(has_form[id] ||
                        kw_key_use_of(&call, (struct kw_keys){0}, 2) >= KW_USE_PLAIN);
    }
    assert_int_equal(use_of("zunionstore d 1 a", 1), KW_USE_REPLACES);
    assert_int_equal(use_of("zunionstore d 1 a", 3), KW_USE_PLAIN);
    assert_int_equal(use_of("sort a store d", 1), KW_USE_PLAIN);
    assert_int_equal(use_of("sort a store d", 3), KW_USE_REPLACES);
    assert_int_equal(use_of("bitop not d a", 2), KW_USE_REPLACES);
    assert_int_equal(use_of("del a b", 2), KW_USE_REPLACES);
    assert_int_equal(use_of("ttl a", 1), KW_USE_ANY);
    assert_null(kw_variant_of(call_of("hset k f v f")));
    assert_null(kw_variant_of(call_of("del a b")));
    assert_null(kw_variant_of(call_of("spop k -1")));
}

static void like_commands_share_a_heading(KW_UNUSED void **state)
{
    struct kw_batch_text batch = {0};
    const char *lines[] = {"hset k f v", "hset k g w", "hset j f v", "hscan j 5 count 7 match *",
                           "hlen k"};
    for (size_t at = 0; at < KW_COUNT(lines); at++) {
        const struct kw_call *call = call_of(lines[at]);
        kw_batch_add(&batch, &(struct kw_batch_item){call, kw_variant_of(call), false});
    }
    assert_int_equal(batch.key_count, 2);
    assert_text(kw_batch_key(&batch, 1), "j");
    KW_SCOPED_BUF(out);
    kw_batch_write(&batch, false, &out);
    struct kw_value call = kw_value_of(kw_buf_str(&out));
    assert_int_equal(call.number, 3 + 4 + 12 + 6 + 2);
    for (int at = 0; at < 7; at++)
        kw_value_next(&call.items);
    assert_text(kw_value_next(&call.items).text, "set hset hash g 3");
    assert_text(kw_value_next(&call.items).text, "00002001");
    for (int at = 9; at < call.number; at++)
        assert_int_equal(kw_value_next(&call.items).type, '$');
    assert_int_equal(call.items.len, 0);
    kw_batch_free(&batch);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buckets_share_their_keys_slot),
        cmocka_unit_test(other_names_are_not_buckets),
        cmocka_unit_test(stored_checksums_never_change),
        cmocka_unit_test(markers_are_read_or_refused),
        cmocka_unit_test(the_registry_follows_redis),
        cmocka_unit_test(the_registry_follows_its_changes),
        cmocka_unit_test(chosen_counts_keep_buckets_small),
        cmocka_unit_test(the_pace_follows_redis),
        cmocka_unit_test(every_hash_and_set_command_is_provided_for),
        cmocka_unit_test(like_commands_share_a_heading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
