/* The columns of `top`'s tables, and how they are sorted and fitted to a width. */
#include "cli/top/view.h"

#include "cli/grid.h"
#include "conf/text.h"

#include <langinfo.h>
#include <math.h>

enum {
    GAP = 2,
    LEAST_TEXT_WIDTH = 22 /* to which a long text is cut before a column is left out */
};

static void add_whole(struct kw_buf *out, double number)
{
    kw_buf_printf(out, "%.0f", number);
}

static void add_share(struct kw_buf *out, double share)
{
    kw_buf_printf(out, "%.0f%%", share * 100);
}

/* A key that was found by its length has not been weighed. */
static void add_known_bytes(struct kw_buf *out, double bytes)
{
    if (bytes)
        kw_add_bytes(out, bytes);
    else
        kw_buf_printf(out, "-");
}

static void add_trail(struct kw_buf *out, const json_t *row)
{
    static const char *const bars[][8] = {{"_", ".", ":", "-", "=", "+", "*", "#"},
                                          {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}};
    const json_t *trail = json_object_get(row, "trail");
    double top = 1;
    size_t i;
    json_t *point;
    json_array_foreach (trail, i, point)
        top = fmax(top, json_number_value(point));
    if (trail)
        kw_buf_printf(out, "%*s", KW_TRAIL_POINTS - (int)json_array_size(trail), "");
    json_array_foreach (trail, i, point)
        kw_buf_printf(out, "%s",
                      bars[!strcmp(nl_langinfo(CODESET), "UTF-8")]
                          [lround(json_number_value(point) / top * 7)]);
}

static void add_client(struct kw_buf *out, const json_t *row)
{
    const char *name = kw_json_text(row, "name");
    kw_buf_printf(out, "%s%s%s", name, *name ? " " : "", kw_json_text(row, "addr"));
}

static void add_progress(struct kw_buf *out, const json_t *row)
{
    kw_add_count(out, kw_json_number(row, "done"));
    if (kw_json_number(row, "total")) {
        kw_buf_printf(out, " of ");
        kw_add_count(out, kw_json_number(row, "total"));
    }
}

struct column {
    const char *heading, *field;
    unsigned drop_order; /* the highest is left out first when the terminal is narrow; 0 never is */
    void (*add_number)(struct kw_buf *out, double number);
    void (*add_cell)(struct kw_buf *out, const json_t *row);
};

static const struct kw_pane_kind {
    const char *list, *title;
    unsigned usual_order;
    struct column columns[KW_MOST_COLUMNS];
} kinds[KW_PANES] = {
    {"hotkey",
     "Hot keys",
     2,
     {{"KEY", "key", .drop_order = 0},
      {"DB", "db", 5, .add_number = add_whole},
      {"QPS", "qps", .add_number = kw_add_count},
      {"TREND", "qps", 1, .add_cell = add_trail},
      {"SHARE", "share", 3, .add_number = add_share},
      {"BYTES/S", "bytes_per_second", 7, .add_number = kw_add_bytes},
      {"MOSTLY", "command", .drop_order = 4},
      {"RELIEF", "action", .drop_order = 2},
      {"CLIENT", "addr", .add_cell = add_client},
      {"RULE", "rule", .drop_order = 6}}},
    {"rejected_key",
     "Refusals",
     2,
     {{"KEY", "key", .drop_order = 0},
      {"DB", "db", 5, .add_number = add_whole},
      {"REFUSED", "refused", .add_number = kw_add_count},
      {"OBSERVED", "observed", .add_number = kw_add_count},
      {"COMMAND", "command", .drop_order = 3},
      {"LIMIT", "limit", .drop_order = 1},
      {"SIZE", "size", 2, .add_number = kw_add_count},
      {"AGO", "seconds_ago", 4, .add_number = kw_add_seconds},
      {"CLIENT", "addr", .add_cell = add_client},
      {"RULE", "rule", .drop_order = 6}}},
    {"bigkey",
     "Big keys",
     4,
     {{"KEY", "key", .drop_order = 0},
      {"DB", "db", 4, .add_number = add_whole},
      {"TYPE", "type", .drop_order = 1},
      {"ELEMENTS", "elements", .add_number = kw_add_count},
      {"BYTES", "bytes", .add_number = add_known_bytes},
      {"LIMIT", "limit", .drop_order = 2},
      {"AGO", "seconds_ago", 3, .add_number = kw_add_seconds},
      {"CLIENT", "addr", .add_cell = add_client},
      {"RULE", "rule", .drop_order = 5}}},
    {"job",
     "Jobs",
     0,
     {{"JOB", "id", .add_number = add_whole},
      {"KIND", "kind", .drop_order = 0},
      {"KEY", "key", .drop_order = 0},
      {"STATE", "state", .drop_order = 0},
      {"PROGRESS", "done", .add_cell = add_progress},
      {"PROXY", "proxy", .drop_order = 1}}},
    {"node",
     "Nodes",
     3,
     {{"ADDRESS", "address", .drop_order = 0},
      {"ROLE", "role", .drop_order = 0},
      {"SLOTS", "slots", 1, .add_number = add_whole},
      {"STATE", "state", .drop_order = 0},
      {"HOT QPS", "hot_qps", .add_number = kw_add_count}}},
};

static size_t count_columns(const struct kw_pane_kind *kind)
{
    size_t count = 1;
    while (count < KW_MOST_COLUMNS && kind->columns[count].heading)
        count++;
    return count;
}

static const struct column *sorting_column(const struct kw_pane *pane)
{
    const struct kw_pane_kind *kind = pane->kind;
    size_t at = kind->usual_order;
    for (unsigned steps = pane->sorting; steps; steps -= kind->columns[at].add_cell != add_trail)
        at = (at + 1) % count_columns(kind);
    return &kind->columns[at];
}

/* Numbers fall, and texts rise. */
static bool comes_before(const struct kw_pane *pane, const json_t *a, const json_t *b)
{
    const char *field = sorting_column(pane)->field;
    int by_text = strcmp(kw_json_text(a, field), kw_json_text(b, field));
    double order = by_text ? by_text : kw_json_number(b, field) - kw_json_number(a, field);
    return pane->reversed ? order > 0 : order < 0;
}

/* Keeps the proxy's order among equals. */
static void sort(struct kw_pane *pane)
{
    for (size_t from = 1; from < json_array_size(pane->rows); from++) {
        json_t *row = json_array_get(pane->rows, from);
        size_t to = from;
        while (to && comes_before(pane, row, json_array_get(pane->rows, to - 1)))
            to--;
        if (to != from && !json_array_insert(pane->rows, to, row))
            json_array_remove(pane->rows, from + 1);
    }
}

static void add_cell(struct kw_buf *out, const struct kw_pane *pane, const struct column *column,
                     const json_t *row)
{
    if (!row)
        kw_buf_printf(out, "%s%s", column->heading,
                      column != sorting_column(pane) ? ""
                      : pane->reversed               ? "^"
                                                     : "*");
    else if (column->add_cell)
        column->add_cell(out, row);
    else if (column->add_number)
        column->add_number(out, kw_json_number(row, column->field));
    else
        kw_buf_printf(out, "%s", kw_json_text(row, column->field));
}

/* A column with nothing in it gets no width. */
static size_t natural_width(const struct kw_pane *pane, const struct column *column)
{
    size_t widest = 0, count = json_array_size(pane->rows);
    for (size_t i = 0; i < count + (widest > 0); i++) {
        KW_SCOPED_BUF(cell);
        add_cell(&cell, pane, column, json_array_get(pane->rows, i));
        widest = KW_MAX(widest, kw_grid_width(kw_text_of(&cell)));
    }
    return widest;
}

/* The width of a line if no column is wider than `cap`. */
static size_t line_width(const struct kw_pane *pane, size_t cap)
{
    size_t total = 0;
    for (size_t i = 0; i < KW_MOST_COLUMNS; i++)
        total += pane->widths[i] ? KW_MIN(pane->widths[i], cap) + (total ? GAP : 0) : 0;
    return total;
}

static void fit(struct kw_pane *pane, size_t width)
{
    const struct column *columns = pane->kind->columns;
    for (unsigned order = KW_MOST_COLUMNS; order; order--)
        for (size_t i = 0; i < KW_MOST_COLUMNS; i++)
            if (columns[i].drop_order == order && &columns[i] != sorting_column(pane) &&
                line_width(pane, LEAST_TEXT_WIDTH) > width)
                pane->widths[i] = 0;
    size_t cap = KW_MIN(width, line_width(pane, SIZE_MAX));
    while (cap > 1 && line_width(pane, cap) > width)
        cap--;
    for (size_t i = 0; i < KW_MOST_COLUMNS; i++)
        pane->widths[i] = KW_MIN(pane->widths[i], cap);
}

static void total_heat(json_t *node, const json_t *hot_keys)
{
    double qps = 0;
    size_t i;
    json_t *key;
    json_array_foreach (hot_keys, i, key)
        if (!strcmp(kw_json_text(key, "node"), kw_json_text(node, "address")))
            qps += kw_json_number(key, "qps");
    json_object_set_new(node, "hot_qps", json_integer((json_int_t)qps));
}

void kw_panes_fill(struct kw_pane panes[KW_PANES], json_t *fleet, size_t width)
{
    const json_t *nodes = json_object_get(fleet, "node");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        total_heat(json_array_get(nodes, i), json_object_get(fleet, "hotkey"));
    for (struct kw_pane *pane = panes; pane < panes + KW_PANES; pane++) {
        pane->kind = &kinds[pane - panes];
        pane->title = pane->kind->title;
        pane->rows = json_object_get(fleet, pane->kind->list);
        sort(pane);
        for (size_t i = 0; i < count_columns(pane->kind); i++)
            pane->widths[i] = natural_width(pane, &pane->kind->columns[i]);
        fit(pane, width);
    }
}

void kw_pane_add_line(struct kw_buf *out, const struct kw_pane *pane, const json_t *row)
{
    const struct column *columns = pane->kind->columns;
    size_t start = kw_buf_len(out);
    for (size_t i = 0; i < KW_MOST_COLUMNS; i++) {
        if (!pane->widths[i])
            continue;
        KW_SCOPED_BUF(cell);
        add_cell(&cell, pane, &columns[i], row);
        kw_buf_printf(out, "%*s", kw_buf_len(out) > start ? GAP : 0, "");
        kw_grid_add(out, kw_text_of(&cell), pane->widths[i], columns[i].add_number);
    }
    while (kw_buf_len(out) > start && out->data[out->tail - 1] == ' ')
        out->tail--;
}

void kw_view_add_summary(struct kw_buf *out, const json_t *fleet)
{
    static const struct {
        const char *before, *field, *after;
        void (*add)(struct kw_buf *out, double number);
    } parts[] = {{"", "commands_per_second", " commands/s", kw_add_count},
                 {"  p50 ", "p50_usec", "", kw_add_micros},
                 {"  p99 ", "p99_usec", "", kw_add_micros},
                 {"  refused ", "refused_per_second", "/s", kw_add_count},
                 {"  clients ", "connected_clients", "", kw_add_count},
                 {"  memory ", "keyweir_memory_rss", "", kw_add_bytes}};
    /* It comes first, since a narrow screen cuts off the end. */
    if (!strcmp(kw_json_text(fleet, "policy_enforces"), "no"))
        kw_buf_printf(out, "(nothing is enforced)  ");
    for (size_t i = 0; i < KW_COUNT(parts); i++) {
        kw_buf_printf(out, "%s", parts[i].before);
        parts[i].add(out, kw_json_number(fleet, parts[i].field));
        kw_buf_printf(out, "%s", parts[i].after);
    }
}

void kw_view_add_source(struct kw_buf *out, const json_t *row)
{
    static const char *const parts[][2] = {{"from ", "addr"},
                                           {", named ", "name"},
                                           {", login ", "user"},
                                           {"; rule ", "rule"},
                                           {", owner ", "owner"}};
    for (size_t i = 0; i < KW_COUNT(parts); i++)
        if (*kw_json_text(row, parts[i][1]))
            kw_buf_printf(out, "%s%s", parts[i][0], kw_json_text(row, parts[i][1]));
}
