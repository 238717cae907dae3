#include "conf/quantity.h"

#include "conf/text.h"

#include <ctype.h>
#include <inttypes.h>

const struct kw_measure kw_sizes = {
    (const struct kw_unit[]){{"tb|tib", UINT64_C(1) << 40, true},
                             {"gb|gib|gi", 1 << 30, true},
                             {"g", 1000000000, false},
                             {"mb|mib|mi", 1 << 20, true},
                             {"m", 1000000, false},
                             {"kb|kib|ki", 1 << 10, true},
                             {"k", 1000, false},
                             {"|b|byte|bytes", 1, true},
                             {0}},
    "a size such as 512, 10kb or 1.5mb",
};

const struct kw_measure kw_counts = {
    (const struct kw_unit[]){{"m", 1000000, false}, {"k", 1000, false}, {"", 1, true}, {0}},
    "a whole number",
};

const struct kw_measure kw_durations = {
    (const struct kw_unit[]){{"d|day|days", 86400000, true},
                             {"h|hr|hour|hours", 3600000, true},
                             {"m|min|mins|minute|minutes", 60000, true},
                             {"s|sec|secs|second|seconds", 1000, true},
                             {"ms|msec|milliseconds", 1, true},
                             {0}},
    "a time with its unit, such as 250ms, 1s or 30m",
};

const struct kw_measure kw_rates = {
    (const struct kw_unit[]){
        {"m/s|m", 1000000, false}, {"k/s|k", 1000, false}, {"/s|/sec|/second|qps|", 1, true}, {0}},
    "a whole number a second, such as 1000/s",
};

const struct kw_measure kw_percentages = {
    (const struct kw_unit[]){{"%", 10000, true}, {0}},
    "a percentage such as 10%",
};

enum {
    LONGEST_UNIT = 16,
    MOST_DECIMALS = 6
};

static const struct kw_unit *find_unit(const struct kw_measure *measure, struct kw_str text)
{
    char name[LONGEST_UNIT + 1] = "";
    size_t len = 0;
    for (; (text = kw_text_trim(text)).len; text = kw_str_skip(text, 1)) {
        if (len == LONGEST_UNIT || !text.ptr[0])
            return NULL;
        name[len++] = text.ptr[0];
    }
    for (const struct kw_unit *unit = measure->units; unit->names; unit++) {
        struct kw_str names = kw_str_of(unit->names);
        for (const char *end = names.ptr + names.len, *last = NULL; last != end;) {
            struct kw_str one = kw_str_cut(&names, '|');
            if (kw_str_is(one, name))
                return unit;
            last = one.ptr + one.len;
        }
    }
    return NULL;
}

/* Appends the leading digits to *number, which stops growing once it is too large. */
static size_t take_digits(struct kw_str *text, double *number, uint64_t *exact)
{
    size_t count = 0;
    for (; count < text->len && isdigit((unsigned char)text->ptr[count]); count++) {
        *number = *number * 10 + (text->ptr[count] - '0');
        *exact = *exact * 10 + (uint64_t)(text->ptr[count] - '0');
    }
    *text = kw_str_skip(*text, count);
    return count;
}

static bool refuse(struct kw_buf *why, const char *cause, const struct kw_measure *measure)
{
    kw_buf_printf(why, "%sexpected %s", cause, measure->expected);
    return false;
}

bool kw_quantity_parse(const struct kw_measure *measure, struct kw_str text, uint64_t least,
                       uint64_t most, uint64_t *value, struct kw_buf *why)
{
    double rough = 0;
    uint64_t digits = 0;
    size_t whole = take_digits(&text, &rough, &digits);
    size_t decimals = kw_text_take_prefix(&text, ".") ? take_digits(&text, &rough, &digits) : 0;
    if (!whole && !decimals)
        return refuse(why, "", measure);
    const struct kw_unit *unit = find_unit(measure, text);
    bool separated = text.len > 1 && strchr(",._' ", text.ptr[0]) && isdigit((uint8_t)text.ptr[1]);
    /* 5.000 is five thousand in much of the world. */
    if (separated || (unit && unit->factor == 1 && decimals))
        return refuse(why, "write the number without separators; ", measure);
    if (!unit && (digits || text.len))
        return refuse(why, text.len ? "unknown unit; " : "no unit; ", measure);
    if (decimals > MOST_DECIMALS || rough * (double)(unit ? unit->factor : 1) > 9e18)
        return refuse(why, "too many digits; ", measure);
    *value = digits * (unit ? unit->factor : 1);
    while (decimals--)
        *value /= 10;
    if (*value >= least && *value <= most)
        return true;
    kw_buf_printf(why, "must be at %s ", *value < least ? "least" : "most");
    kw_quantity_print(measure, *value < least ? least : most, why);
    return false;
}

void kw_quantity_print(const struct kw_measure *measure, uint64_t value, struct kw_buf *out)
{
    const struct kw_unit *unit = measure->units;
    while (unit[1].names && (!unit->printed || value % unit->factor))
        unit++;
    if (value % unit->factor)
        kw_buf_printf(out, "%g", (double)value / (double)unit->factor);
    else
        kw_buf_printf(out, "%" PRIu64, value / unit->factor);
    if (value)
        kw_buf_add(out, (struct kw_str){unit->names, strcspn(unit->names, "|")});
}
