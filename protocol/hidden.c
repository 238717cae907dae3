#include "protocol/hidden.h"

#include "protocol/slot.h"
#include "protocol/write.h"

size_t kw_write_visible(struct kw_buf *out, struct kw_value names)
{
    size_t count = 0;
    struct kw_str rest = names.items;
    for (int64_t left = names.number; left--;)
        count += !kw_name_is_hidden(kw_value_next(&rest).text);
    kw_write_header(out, names.type, (int64_t)count);
    for (int64_t left = names.number; left--;) {
        struct kw_value name = kw_value_next(&names.items);
        if (!kw_name_is_hidden(name.text))
            kw_buf_add(out, name.raw);
    }
    return count;
}

struct kw_str kw_invalidation_visible(struct kw_str frame, struct kw_buf *scratch)
{
    struct kw_value last = kw_value_last(kw_value_of(frame).items);
    if (last.type != '*' || !kw_name_is_hidden(last.raw))
        return frame;
    kw_buf_add(scratch, (struct kw_str){frame.ptr, (size_t)(last.raw.ptr - frame.ptr)});
    size_t count = kw_write_visible(scratch, last);
    return scratch->failed ? frame : count ? kw_buf_str(scratch) : KW_STR("");
}
