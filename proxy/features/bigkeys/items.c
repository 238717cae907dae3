/* The last step for a page's candidates: finds the largest item of each collection that has room
 * for one over max-item. Reading them all would cost as much as a copy of the db, so unless that
 * was asked for, a key is left once the items seen so far account for its memory. */
#include "proxy/features/bigkeys/scan.h"

#include <stdio.h>

enum {
    MOST_PAGE = 128, /* elements */
    MOST_FULL_PAGE = 1000,
    BATCH_BYTES = 256 * 1024,
    MOST_OVERHEAD = 128 /* of an element in memory */
};

static uint32_t buckets_in(struct kw_layout layout)
{
    return layout.prefix.len ? KW_MAX(layout.buckets, 1U) : 0;
}

static void add_name(struct kw_buf *name, const struct kw_scan_candidate *candidate)
{
    if (!candidate->finding.buckets)
        return kw_buf_add(name, candidate->finding.key);
    uint32_t first = buckets_in(candidate->layouts[0]), bucket = candidate->reading.bucket;
    kw_buf_add(name, candidate->layouts[bucket >= first].prefix);
    kw_buf_printf(name, "%u", bucket >= first ? bucket - first : bucket);
}

/* Returns about how many bytes the reply will have. */
static uint64_t write_read(struct kw_buf *out, const struct kw_scan_candidate *candidate)
{
    const struct kw_scanned_key *finding = &candidate->finding;
    const struct kw_item_reading *reading = &candidate->reading;
    uint64_t mean = finding->size.bytes / finding->size.length + 1;
    uint64_t count = KW_MIN(BATCH_BYTES / mean + 1, reading->seen ? MOST_FULL_PAGE : MOST_PAGE);
    KW_SCOPED_BUF(name);
    add_name(&name, candidate);
    struct kw_str key = kw_buf_str(&name),
                  cursor = kw_str_of(reading->cursor[0] ? reading->cursor : "0");
    const char *scan = finding->type == KW_TYPE_HASH  ? "HSCAN"
                       : finding->type == KW_TYPE_SET ? "SSCAN"
                                                      : "ZSCAN";
    if (finding->type == KW_TYPE_LIST)
        KW_WRITE_COMMAND(out, KW_STR("LRANGE"), key, KW_NUMBER(reading->seen),
                         KW_NUMBER(reading->seen + count - 1));
    else if (finding->type == KW_TYPE_STREAM)
        KW_WRITE_COMMAND(out, KW_STR("XRANGE"), key, cursor, KW_STR("+"), KW_STR("COUNT"),
                         KW_NUMBER(count));
    else
        KW_WRITE_COMMAND(out, kw_str_of(scan), key, cursor, KW_STR("COUNT"), KW_NUMBER(count));
    out->failed |= name.failed;
    return KW_MIN(count, finding->size.length) * mean;
}

/* Every `step`th of the strings is an item. */
static void note_items(struct kw_scan_candidate *candidate, struct kw_str strings, unsigned step)
{
    for (unsigned i = 0; strings.len; i++) {
        size_t len = kw_value_next(&strings).text.len;
        candidate->reading.bytes += len;
        if (i % step == 0)
            candidate->finding.largest_item = KW_MAX(candidate->finding.largest_item, len);
    }
}

static void set_cursor(struct kw_item_reading *reading, const char *before, struct kw_str text)
{
    (void)snprintf(reading->cursor, sizeof reading->cursor, "%s%.*s", before, (int)text.len,
                   text.ptr);
}

/* These two return whether the key has more. */
static bool take_range(struct kw_scan_candidate *candidate, struct kw_value page)
{
    candidate->reading.seen += (uint64_t)page.number;
    if (candidate->finding.type == KW_TYPE_LIST)
        note_items(candidate, page.items, 1);
    while (candidate->finding.type == KW_TYPE_STREAM && page.items.len) {
        struct kw_str entry = kw_value_next(&page.items).items;
        set_cursor(&candidate->reading, "(", kw_value_next(&entry).text);
        note_items(candidate, kw_value_next(&entry).items, 1);
    }
    return page.number && candidate->reading.seen < candidate->finding.size.length;
}

static bool take_scan(struct kw_scan_candidate *candidate, struct kw_value page)
{
    struct kw_item_reading *reading = &candidate->reading;
    struct kw_str cursor = kw_value_next(&page.items).text;
    struct kw_value strings = kw_value_next(&page.items);
    set_cursor(reading, "", cursor);
    note_items(candidate, strings.items, candidate->finding.type == KW_TYPE_ZSET ? 2 : 1);
    reading->seen += (uint64_t)strings.number / (candidate->finding.type == KW_TYPE_SET ? 1 : 2);
    return !kw_str_is(cursor, "0") || ++reading->bucket < buckets_in(candidate->layouts[0]) +
                                                              buckets_in(candidate->layouts[1]);
}

static bool is_accounted_for(const struct kw_scan_candidate *candidate)
{
    const struct kw_scanned_key *finding = &candidate->finding;
    const struct kw_item_reading *reading = &candidate->reading;
    if (finding->largest_item > finding->rule->max_item.value)
        return true;
    if (reading->seen < MOST_PAGE)
        return false;
    uint64_t mean = reading->bytes / reading->seen;
    return finding->size.bytes <= finding->size.length * (mean + mean / 2 + MOST_OVERHEAD);
}

static void read_more(struct kw_scan *scan);

static void take_pages(struct kw_scan *scan, struct kw_str replies)
{
    for (struct kw_scan_candidate *each = scan->candidates; each < scan->candidates + scan->asked;
         each++) {
        if (!each->reading.more)
            continue;
        struct kw_value page = kw_value_next(&replies);
        bool ranged = each->finding.type == KW_TYPE_LIST || each->finding.type == KW_TYPE_STREAM;
        each->reading.more = page.type == '*' &&
                             (ranged ? take_range(each, page) : take_scan(each, page)) &&
                             (scan->every_item || !is_accounted_for(each));
    }
    read_more(scan);
}

static void read_more(struct kw_scan *scan)
{
    struct kw_buf *out = kw_job_request(&scan->walk.job);
    size_t commands = 0;
    uint64_t bytes = 0;
    for (scan->asked = 0; scan->asked < scan->candidate_count && bytes < BATCH_BYTES;
         scan->asked++) {
        if (scan->candidates[scan->asked].reading.more) {
            bytes += write_read(out, &scan->candidates[scan->asked]);
            commands++;
        }
    }
    if (commands)
        return kw_scan_ask(scan, commands, KW_JOB_PACED, take_pages);
    for (size_t i = 0; i < scan->candidate_count; i++)
        if (!scan->candidates[i].unknown)
            kw_findings_offer(&scan->findings, scan->candidates[i].finding, scan->forecasts);
    kw_walk_go_on(&scan->walk.job, KW_STR(""));
}

void kw_scan_read_items(struct kw_scan *scan)
{
    for (size_t i = 0; i < scan->candidate_count; i++) {
        const struct kw_scanned_key *finding = &scan->candidates[i].finding;
        uint64_t limit = finding->rule->max_item.value;
        bool has_room = scan->every_item ? limit != KW_UNLIMITED : finding->size.bytes > limit;
        scan->candidates[i].reading.more = has_room && !scan->candidates[i].unknown &&
                                           finding->type != KW_TYPE_STRING && finding->size.length;
    }
    read_more(scan);
}
