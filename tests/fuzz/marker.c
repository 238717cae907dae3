/* What split keys store in Redis, where anyone may have changed it: markers, the registry and the
 * names of buckets. */
#include "policy/layout/marker.h"
#include "policy/layout/names.h"
#include "policy/layout/registry.h"
#include "tests/fuzz/fuzz.h"

static void read_name(struct kw_str name)
{
    struct kw_str prefix;
    int64_t index;
    assert_within(kw_hidden_owner(name), name);
    if (kw_piece_parse(name, &prefix, &index))
        assert_within(prefix, name);
}

static void read_marker(struct kw_str reply)
{
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_MARKER_OK)
        return;
    assert(marker.layout.buckets || kw_marker_is_moving(&marker));
    assert_within(marker.layout.prefix, reply);
    assert_within(marker.old.prefix, reply);
    kw_marker_names_other_key(&marker, KW_STR("key"));
}

static void read_registry(struct kw_str reply)
{
    struct kw_registry registry = {0};
    bool updated = kw_registry_update(&registry, kw_value_of(reply), 1000);
    assert(updated);
    kw_registry_match(&registry, KW_STR("user:1"));
    kw_registry_reached_by(&registry, KW_STR("user:*->name"));
    kw_registry_set_stamp(&registry, KW_STR("a"));
    KW_UNUSED bool followed =
        kw_registry_follow(&registry, kw_value_of(reply).text, KW_STR("b"), 1500);
    kw_registry_prune(&registry, 2000);
    kw_registry_free(&registry);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct kw_str input = fuzz_input(data, size);
    read_name(input);
    if (is_one_reply(input)) {
        read_marker(input);
        read_registry(input);
    }
    return 0;
}
