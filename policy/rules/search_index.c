#include "policy/rules/search_index.h"

#include "protocol/reply.h"
#include "protocol/write.h"

void kw_search_index_ask_names(struct kw_buf *out)
{
    KW_WRITE_COMMAND(out, KW_STR("FT._LIST"));
}

uint32_t kw_search_index_ask_definitions(struct kw_buf *out, struct kw_str names)
{
    struct kw_value list = kw_value_of(names);
    uint32_t count = list.type == '*' ? (uint32_t)list.number : 0;
    for (uint32_t at = 0; at < count; at++)
        KW_WRITE_COMMAND(out, KW_STR("FT.INFO"), kw_value_next(&list.items).text);
    return count;
}

static bool covers(struct kw_value definition, struct kw_str name)
{
    struct kw_value prefixes = kw_value_field(definition, "prefixes");
    bool found = !prefixes.number;
    for (int64_t left = prefixes.number; left > 0; left--)
        found |= kw_str_starts(name, kw_value_next(&prefixes.items).text);
    return found && !kw_str_is(kw_value_field(definition, "key_type").text, "json");
}

struct kw_str kw_search_index_covering(struct kw_str definitions, struct kw_str name)
{
    for (struct kw_value index; (index = kw_value_next(&definitions)).type;) {
        struct kw_str title = kw_value_field(index, "index_name").text;
        if (index.type == '*' && covers(kw_value_field(index, "index_definition"), name))
            return title.len ? title : KW_STR("?");
    }
    return KW_STR("");
}
