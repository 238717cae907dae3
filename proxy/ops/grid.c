#include "proxy/ops/grid.h"

#include <wchar.h>

static void add_scaled(struct kw_buf *out, double value, double step, const char *const *units)
{
    const char *const *unit = units;
    for (; value >= step && unit[1]; unit++)
        value /= step;
    kw_buf_printf(out, "%.*f%s", unit != units && value < 100, value, *unit);
}

void kw_add_count(struct kw_buf *out, double count)
{
    add_scaled(out, count, 1000, (const char *const[]){"", "k", "M", "G", NULL});
}

void kw_add_bytes(struct kw_buf *out, double bytes)
{
    add_scaled(out, bytes, 1024, (const char *const[]){"b", "kb", "mb", "gb", "tb", NULL});
}

void kw_add_micros(struct kw_buf *out, double micros)
{
    add_scaled(out, micros, 1000, (const char *const[]){"us", "ms", "s", NULL});
}

void kw_add_seconds(struct kw_buf *out, double seconds)
{
    add_scaled(out, seconds, 60, (const char *const[]){"s", "m", "h", NULL});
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
