#include "protocol/info.h"

struct kw_str kw_info_find(struct kw_str list, char separator, const char *name, char sign)
{
    while (list.len) {
        struct kw_str pair = kw_str_cut(&list, separator);
        if (kw_str_equal(kw_str_cut(&pair, sign), kw_str_of(name)))
            return kw_str_cut(&pair, '\r');
    }
    return (struct kw_str){0};
}

static int64_t number_or_zero(struct kw_str text)
{
    int64_t number;
    return text.len && kw_str_to_int(text, &number) ? number : 0;
}

struct kw_str kw_info_value(struct kw_str info, const char *name)
{
    return kw_info_find(info, '\n', name, ':');
}

int64_t kw_info_number(struct kw_str info, const char *name)
{
    return number_or_zero(kw_info_value(info, name));
}

int64_t kw_info_part(struct kw_str info, const char *name, const char *part)
{
    return number_or_zero(kw_info_find(kw_info_value(info, name), ',', part, '='));
}
