/* Text in columns, for a terminal. Widths are in its cells, by the locale of the process. */
#pragma once

#include "protocol/buf.h"

/* Three digits or so: 950, 18.3k, 1.2M. */
void kw_add_count(struct kw_buf *out, double count);
void kw_add_bytes(struct kw_buf *out, double bytes);
void kw_add_micros(struct kw_buf *out, double micros);
void kw_add_millis(struct kw_buf *out, double millis);
void kw_add_seconds(struct kw_buf *out, double seconds);

/* A character that the locale lacks is written, and measured, as \xHH for each byte. */
size_t kw_grid_width(const char *text);

/* Pads the text to `width`, on the left if `right`, or cuts it and ends it with a tilde. */
void kw_grid_add(struct kw_buf *out, const char *text, size_t width, bool right);
