
#include "conf/options.h"
#include "conf/text.h"

#define LONGEST_SPAN (UINT64_C(30) * 24 * 60 * 60 * 1000)

bool kw_override_parse(struct kw_arena *arena, struct kw_str text, struct kw_override *override,
                       struct kw_buf *why)
{
    struct kw_str value = text;
    struct kw_str name = kw_str_cut(&value, '=');
    if (name.len == text.len) {
        kw_buf_add(why, KW_STR("expected OPTION=VALUE, such as max-value=1mb"));
        return false;
    }
    const struct kw_option *option = kw_option_find(KW_UNDER_RULE, kw_text_trim(name), why);
    if (!option)
        return false;
    if (option->flags & KW_OPTION_SELECTS) {
        kw_buf_printf(why, "%s cannot be overridden: the pattern chooses the keys", option->name);
        return false;
    }
    if (option->flags & KW_OPTION_FILE_ONLY) {
        kw_buf_printf(why, "%s cannot be overridden, as it deletes data; use keyweir trim",
                      option->name);
        return false;
    }
    *override = (struct kw_override){
        .option = option->name, .offset = option->offset, .size = option->type->size};
    if (!kw_option_set(&(struct kw_parse){option, arena, "", why, false}, kw_text_trim(value),
                       &override->change))
        return false;
    KW_SCOPED_BUF(printed);
    kw_option_print(option, &override->change, 0, &printed);
    override->value = kw_arena_copy(arena, kw_buf_str(&printed));
    if (arena->failed)
        kw_buf_add(why, KW_STR("out of memory"));
    return !arena->failed;
}

bool kw_override_parse_span(struct kw_str text, uint64_t *span, struct kw_buf *why)
{
    KW_SCOPED_BUF(reason);
    if (kw_quantity_parse(&kw_durations, text, 1, LONGEST_SPAN, span, &reason))
        return true;
    kw_buf_printf(why, "invalid time for the override: %s", kw_text_of(&reason));
    return false;
}
