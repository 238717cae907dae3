/* Writes the policy that keyweir report suggests. */
#include "cli/suggest.h"

#include "conf/config.h"
#include "conf/quantity.h"
#include "conf/text.h"
#include "policy/rules/glob.h"

#include <ctype.h>
#include <inttypes.h>

enum {
    LONGEST_NAME = 24
};

/* Half as much again, and then up to a round number. */
static uint64_t with_room(uint64_t largest, bool bytes)
{
    uint64_t wanted = KW_MIN(largest, (uint64_t)1 << 56) * 3 / 2, round = 1;
    for (unsigned step = 0; round < wanted; step++)
        round = !bytes && step % 3 == 1 ? round * 5 / 2 : round * 2;
    return round;
}

static void write_limit(struct kw_buf *out, enum kw_limit_id id, uint64_t value, bool observe)
{
    kw_buf_printf(out, "%s = ", kw_limit_name(id));
    kw_quantity_print(strcmp(kw_limit_unit(id), "bytes") ? &kw_counts : &kw_sizes, value, out);
    kw_buf_printf(out, "%s", observe ? " observe" : "");
}

static bool needs_more(const struct kw_figures *figures, const struct kw_rule *built_in,
                       enum kw_limit_id id)
{
    return figures->limits[id].largest > kw_rule_limit(built_in, id)->value;
}

static bool needs_rule(const struct kw_figures *figures, const struct kw_rule *built_in)
{
    bool needed = false;
    for (int id = 0; id < KW_LIMIT_COUNT; id++)
        needed |= needs_more(figures, built_in, id);
    return needed;
}

static void write_limits(struct kw_buf *out, const struct kw_figures *figures,
                         const struct kw_rule *built_in)
{
    for (int id = 0; id < KW_LIMIT_COUNT; id++) {
        uint64_t largest = figures->limits[id].largest;
        if (needs_more(figures, built_in, id)) {
            write_limit(out, id, with_room(largest, !strcmp(kw_limit_unit(id), "bytes")),
                        id != KW_LIMIT_max_value);
            kw_buf_printf(out, "  ; the largest had %" PRIu64 " %s\n", largest, kw_limit_unit(id));
        }
    }
    if (needs_more(figures, built_in, KW_LIMIT_max_elements) ||
        needs_more(figures, built_in, KW_LIMIT_max_bytes))
        kw_buf_printf(out, "; For hashes and sets, consider instead: buckets = auto\n");
}

static void write_heading(struct kw_buf *out, struct kw_str pattern, unsigned number)
{
    kw_buf_printf(out, "\n[rule ");
    bool in_word = false;
    for (size_t i = 0; i < KW_MIN(pattern.len, (size_t)LONGEST_NAME); i++) {
        char byte = pattern.ptr[i];
        bool letter = isascii(byte) && isalnum(byte);
        if (letter || in_word)
            kw_buf_printf(out, "%c", letter ? byte : '-');
        in_word = letter;
    }
    kw_buf_printf(out, "%s%u]\nmatch = ", in_word ? "-" : "", number);

    KW_SCOPED_BUF(literal);
    for (; pattern.len; pattern = kw_str_skip(pattern, 1)) {
        bool variable = kw_str_starts(pattern, KW_STR("${"));
        kw_buf_add(&literal, variable ? KW_STR("$$") : (struct kw_str){pattern.ptr, 1});
    }
    kw_text_add_word(out, kw_buf_str(&literal));
    kw_buf_add(out, KW_STR("\n"));
}

static int literal_bytes(struct kw_str pattern)
{
    int count = 0;
    while (pattern.len)
        count += kw_glob_take(&pattern) >= 0;
    return count;
}

/* The first rule that matches wins, and user:* also matches what user:*:cart does. */
static int narrowest_first(const struct kw_traffic_row *a, const struct kw_traffic_row *b)
{
    return literal_bytes(b->pattern) - literal_bytes(a->pattern);
}

static bool overlaps(const struct kw_traffic_row *row, const struct kw_traffic_row *other)
{
    return other->example.ptr ? kw_glob_match(row->pattern, other->example)
                              : kw_glob_covers(other->pattern, row->pattern) ||
                                    kw_glob_covers(row->pattern, other->pattern);
}

/* A rule also gets some keys that were counted under later patterns: user:*:cart gets user:7:cart,
 * which may have been counted as user:*:*. */
static struct kw_figures needs_of(const struct kw_traffic_row *row)
{
    struct kw_figures needs = row->figures;
    for (const struct kw_traffic_row *later = row->hh.next; later; later = later->hh.next)
        if (overlaps(row, later))
            kw_figures_merge(&needs, &later->figures);
    return needs;
}

/* Whether all that a rule for this pattern would get is written with an expiry time. `*` is never
 * taken for a cache, since it would get the keys that have not been seen too. */
static bool is_like_a_cache(const struct kw_traffic *traffic, const struct kw_traffic_row *row)
{
    if (!row->figures.expiring || row->figures.lasting || !literal_bytes(row->pattern))
        return false;
    /* Celery's results expire, but whoever waits for one that was evicted waits for ever. */
    if (kw_str_contains(row->pattern, KW_STR("celery")))
        return false;
    for (const struct kw_traffic_row *other = traffic->rows; other; other = other->hh.next)
        if (other->figures.lasting && overlaps(row, other))
            return false;
    return true;
}

void kw_suggest_policy(struct kw_traffic *traffic, struct kw_buf *out)
{
    KW_SCOPED_BUF(problems);
    struct kw_config *empty = kw_config_parse("", &problems);
    if (!empty) {
        out->failed = true;
        return;
    }
    const struct kw_rule *built_in = empty->policy->rules;
    kw_buf_printf(out, "[defaults]\n");
    write_limit(out, KW_LIMIT_max_value, built_in->max_value.value, false);
    kw_buf_printf(out, "  ; refuses a larger string under any other key\n");
    write_limit(out, KW_LIMIT_max_item, built_in->max_item.value, true);
    kw_buf_printf(out, "  ; or else max-value would be enforced on items too\n"
                       "; The other limits are built in:\n");
    for (int id = KW_LIMIT_max_item + 1; id < KW_LIMIT_COUNT; id++) {
        const struct kw_limit *limit = kw_rule_limit(built_in, id);
        if (limit->mode == KW_LIMIT_OFF)
            continue;
        kw_buf_printf(out, ";   ");
        write_limit(out, id, limit->value, limit->mode == KW_LIMIT_OBSERVE);
        kw_buf_printf(out, "\n");
    }
    HASH_SORT(traffic->rows, narrowest_first);
    unsigned rules = 0;
    for (const struct kw_traffic_row *row = traffic->rows; row; row = row->hh.next) {
        bool evicts = is_like_a_cache(traffic, row);
        if (!evicts && !needs_rule(&row->figures, built_in))
            continue;
        struct kw_figures needs = needs_of(row);
        write_heading(out, row->pattern, ++rules);
        if (!literal_bytes(row->pattern))
            kw_buf_printf(out, "; This loosens every other key too. KEYWEIR REJECTS names the ones "
                               "that need it.\n");
        write_limits(out, &needs, built_in);
        if (evicts)
            kw_buf_printf(out, "on-refusal = evict  ; every write expires; keep this only if a "
                               "miss does no harm\n");
    }
    kw_config_unref(empty);
}
