/* Rounds figures, and fits text into a terminal's columns. */
#include "cli/grid.h"

#include <math.h>
#include <wchar.h>

struct unit {
    const char *name;
    double next; /* how many make the next unit; 0 for the last */
};

static void add_scaled(struct kw_buf *out, double value, const struct unit *units)
{
    const struct unit *unit = units;
    for (; unit->next && fabs(value) >= unit->next; unit++)
        value /= unit->next;
    kw_buf_printf(out, "%.*f%s", unit != units && fabs(value) < 100, value, unit->name);
}

void kw_add_count(struct kw_buf *out, double count)
{
    static const struct unit units[] = {{"", 1000}, {"k", 1000}, {"M", 1000}, {"G", 0}};
    add_scaled(out, count, units);
}

void kw_add_bytes(struct kw_buf *out, double bytes)
{
    static const struct unit units[] = {
        {"b", 1024}, {"kb", 1024}, {"mb", 1024}, {"gb", 1024}, {"tb", 0}};
    add_scaled(out, bytes, units);
}

static const struct unit times[] = {{"us", 1000}, {"ms", 1000}, {"s", 60},
                                    {"m", 60},    {"h", 24},    {"d", 0}};

void kw_add_micros(struct kw_buf *out, double micros)
{
    add_scaled(out, micros, times);
}

void kw_add_millis(struct kw_buf *out, double millis)
{
    add_scaled(out, millis, times + 1);
}

void kw_add_seconds(struct kw_buf *out, double seconds)
{
    add_scaled(out, seconds, times + 2);
}

/* Adds as much as fits, if there is an `out`, and returns its width. */
static size_t add_fitting(struct kw_buf *out, const char *text, size_t room)
{
    size_t used = 0;
    for (struct kw_str rest = kw_str_of(text); rest.len;) {
        wchar_t character;
        size_t len = mbrtowc(&character, rest.ptr, rest.len, &(mbstate_t){0});
        int cells = len <= rest.len ? wcwidth(character) : -1;
        size_t width = cells < 0 ? strlen("\\xHH") : (size_t)cells;
        if (used + width > room)
            break;
        if (out && cells < 0)
            kw_buf_printf(out, "\\x%02x", (unsigned char)*rest.ptr);
        else if (out)
            kw_buf_add(out, (struct kw_str){rest.ptr, len});
        used += width;
        rest = kw_str_skip(rest, cells < 0 ? 1 : len);
    }
    return used;
}

size_t kw_grid_width(const char *text)
{
    return add_fitting(NULL, text, SIZE_MAX);
}

void kw_grid_add(struct kw_buf *out, const char *text, size_t width, bool right)
{
    size_t whole = kw_grid_width(text);
    if (whole > width && width) {
        size_t used = add_fitting(out, text, width - 1);
        kw_buf_printf(out, "%-*s", (int)(width - used), "~");
    } else if (width) {
        kw_buf_printf(out, "%*s", right ? (int)(width - whole) : 0, "");
        add_fitting(out, text, width);
        kw_buf_printf(out, "%*s", right ? 0 : (int)(width - whole), "");
    }
}
