#include "policy/rules/index.h"

#include "policy/rules/glob.h"

#include <stdlib.h>

/* In order of preference: the earlier kinds are cheaper to look up. */
enum kind {
    PREFIX,
    SUFFIX,
    USER,
    DB,
    INFIX,
    KINDS
};

enum {
    /* Past this many finds in one key, trying each infix pattern once is the cheaper way. */
    MOST_INFIX_FINDS = 16,
    SIEVE_BITS_AN_ENTRY = 32
};

struct entry {
    enum kind kind;
    struct kw_str anchor; /* backwards for a suffix */
    struct kw_str pattern;
    bool key_proven; /* whoever reaches this entry has a key that matches */
    uint32_t rule;
    /* A choice is one way to file a pattern. It has several entries for several users or dbs. */
    uint32_t choice;
};

struct choice {
    uint32_t pattern; /* numbered across all rules */
    enum kind kind;
    size_t crowd; /* entries with the same anchor */
    bool taken;
};

struct node {
    struct kw_str label;
    const struct entry *entries, *entries_end; /* in the order of their rules */
    const struct node **children;              /* by the byte after the label, less `lowest` */
    unsigned lowest, span;
};

/* A bit for the hash of each anchor's first `width` bytes. It spares most of the walks that would
 * go deep and find nothing. */
struct filter {
    size_t width;
    unsigned shift;
    uint64_t *bits;
};

struct trie {
    const struct node *root; /* NULL if no pattern is filed under this kind */
    const struct entry *entries, *entries_end;
    struct filter filter;
};

struct kw_index {
    const struct kw_rule *rules;
    struct trie tries[KINDS];
};

static inline char byte_from(struct kw_str text, size_t at, bool backwards)
{
    return text.ptr[backwards ? text.len - 1 - at : at];
}

/* Shifts a byte into a window of the filter's width. */
static inline uint64_t slide(const struct filter *filter, uint64_t window, char byte)
{
    return window << 8 | (uint64_t)(unsigned char)byte << (64 - 8 * filter->width);
}

static inline uint64_t first_window(const struct filter *filter, struct kw_str text, bool backwards)
{
    uint64_t window = 0;
    for (size_t i = 0; i < filter->width; i++)
        window = slide(filter, window, byte_from(text, i, backwards));
    return window;
}

static inline uint64_t bit_of(const struct filter *filter, uint64_t window)
{
    return (window ^ window >> 32) * UINT64_C(0x9e3779b97f4a7c15) >> filter->shift;
}

static inline bool lets_through(const struct filter *filter, uint64_t window)
{
    uint64_t bit = bit_of(filter, window);
    return filter->bits[bit / 64] >> bit % 64 & 1;
}

bool kw_rule_has_db(const struct kw_rule *rule, uint32_t db)
{
    for (size_t i = 0; i < rule->dbs.count; i++) {
        if (rule->dbs.items[i] == db)
            return true;
    }
    return !rule->dbs.count;
}

bool kw_rule_has_user(const struct kw_rule *rule, struct kw_str user)
{
    for (size_t i = 0; i < rule->users.count; i++) {
        if (kw_str_equal(rule->users.items[i], user))
            return true;
    }
    return !rule->users.count;
}

struct kw_strs kw_rule_patterns(const struct kw_rule *rule)
{
    static struct kw_str everything = {"*", 1};
    return rule->patterns.count ? rule->patterns : (struct kw_strs){&everything, 1};
}

struct builder {
    struct kw_arena *arena;
    struct kw_arena scratch;
    struct {
        struct entry *items;
        size_t count;
    } entries;
    struct {
        struct choice *items;
        size_t count;
    } choices;
    uint32_t pattern_count;
};

static void offer_choice(struct builder *builder, enum kind kind)
{
    struct choice choice = {.pattern = builder->pattern_count, .kind = kind};
    KW_ARENA_PUSH(&builder->scratch, &builder->choices, choice);
}

static void add_entry(struct builder *builder, struct entry entry, enum kind kind,
                      struct kw_str anchor)
{
    entry.kind = kind;
    entry.anchor = anchor;
    entry.choice = (uint32_t)builder->choices.count - 1;
    KW_ARENA_PUSH(&builder->scratch, &builder->entries, entry);
}

static void offer_literal(struct builder *builder, struct entry entry, enum kind kind,
                          struct kw_str literal)
{
    char *anchor = kw_arena_copy(builder->arena, literal);
    if (!anchor)
        return;
    for (size_t i = 0; kind == SUFFIX && i < literal.len; i++)
        anchor[i] = literal.ptr[literal.len - 1 - i];
    offer_choice(builder, kind);
    add_entry(builder, entry, kind, (struct kw_str){anchor, literal.len});
}

/* Offers each run of literal bytes. The first is offered even if empty, as the last resort. */
static void offer_literals(struct builder *builder, struct entry entry)
{
    char *run = kw_arena_alloc(&builder->scratch, entry.pattern.len);
    size_t len = 0;
    enum kind kind = PREFIX;
    for (struct kw_str rest = entry.pattern; run && rest.len;) {
        bool last_star = kw_str_equal(rest, KW_STR("*"));
        int byte = kw_glob_take(&rest);
        if (byte >= 0) {
            run[len++] = (char)byte;
            continue;
        }
        entry.key_proven = kind == PREFIX && last_star;
        if (len || kind == PREFIX)
            offer_literal(builder, entry, kind, (struct kw_str){run, len});
        kind = INFIX;
        len = 0;
    }
    entry.key_proven = false;
    if (len || kind == PREFIX)
        offer_literal(builder, entry, kind == PREFIX ? PREFIX : SUFFIX, (struct kw_str){run, len});
}

static struct kw_str db_anchor(const uint32_t *db)
{
    return (struct kw_str){(const char *)db, sizeof *db};
}

static void offer_pattern(struct builder *builder, const struct kw_rule *rule,
                          struct kw_str pattern)
{
    struct entry entry = {.pattern = pattern, .rule = rule->index};
    offer_literals(builder, entry);
    if (rule->users.count)
        offer_choice(builder, USER);
    for (size_t i = 0; i < rule->users.count; i++)
        add_entry(builder, entry, USER, rule->users.items[i]);
    if (rule->dbs.count)
        offer_choice(builder, DB);
    for (size_t i = 0; i < rule->dbs.count; i++)
        add_entry(builder, entry, DB, db_anchor(&rule->dbs.items[i]));
    builder->pattern_count++;
}

static int compare_anchors(const struct entry *a, const struct entry *b)
{
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    int order = memcmp(a->anchor.ptr, b->anchor.ptr, KW_MIN(a->anchor.len, b->anchor.len));
    return order ? order : (a->anchor.len > b->anchor.len) - (a->anchor.len < b->anchor.len);
}

static int compare_entries(const void *left, const void *right)
{
    const struct entry *a = left;
    const struct entry *b = right;
    int order = compare_anchors(a, b);
    return order ? order : (a->rule > b->rule) - (a->rule < b->rule);
}

static void count_crowds(struct builder *builder)
{
    const struct entry *entries = builder->entries.items;
    for (size_t start = 0, end = 0; start < builder->entries.count; start = end) {
        while (end < builder->entries.count && !compare_anchors(&entries[start], &entries[end]))
            end++;
        for (size_t i = start; i < end; i++) {
            struct choice *choice = &builder->choices.items[entries[i].choice];
            choice->crowd = KW_MAX(choice->crowd, end - start);
        }
    }
}

/* A search for infixes reads the whole key, which is worth about three tries of a pattern. */
static size_t cost(const struct choice *choice)
{
    return (choice->crowd + (choice->kind == INFIX ? 3 : 0)) * KINDS + choice->kind;
}

static void take_cheapest_choices(struct builder *builder)
{
    struct choice *best = NULL;
    for (size_t i = 0; i < builder->choices.count; i++) {
        struct choice *choice = &builder->choices.items[i];
        bool rival = best && best->pattern == choice->pattern;
        if (rival && cost(best) <= cost(choice))
            continue;
        if (rival)
            best->taken = false;
        best = choice;
        best->taken = true;
    }
}

static unsigned byte_at(const struct entry *entry, size_t depth)
{
    return (unsigned char)entry->anchor.ptr[depth];
}

/* The entries are sorted, and their anchors agree on the first `depth` bytes. */
static const struct node *build_node(struct kw_arena *arena, const struct entry *first,
                                     const struct entry *end, size_t depth)
{
    struct node *node = kw_arena_alloc(arena, sizeof *node);
    if (!node)
        return NULL;
    node->label.ptr = first->anchor.ptr + depth;
    for (; depth < first->anchor.len && byte_at(first, depth) == byte_at(end - 1, depth); depth++)
        node->label.len++;
    node->entries = first;
    while (first < end && first->anchor.len == depth)
        first++;
    node->entries_end = first;
    if (first == end)
        return node;
    node->lowest = byte_at(first, depth);
    node->span = byte_at(end - 1, depth) - node->lowest + 1;
    node->children = kw_arena_alloc(arena, node->span * sizeof(struct node *));
    for (const struct entry *next = first; node->children && first < end; first = next) {
        unsigned byte = byte_at(first, depth);
        while (next < end && byte_at(next, depth) == byte)
            next++;
        node->children[byte - node->lowest] = build_node(arena, first, next, depth + 1);
    }
    return node;
}

/* No anchor of the trie is empty. */
static void build_sieve(struct kw_arena *arena, struct trie *trie)
{
    struct filter *filter = &trie->filter;
    uint64_t least_bits = (uint64_t)(trie->entries_end - trie->entries) * SIEVE_BITS_AN_ENTRY;
    filter->shift = (unsigned)__builtin_clzll(least_bits);
    filter->bits = kw_arena_alloc(arena, (size_t)(UINT64_MAX >> filter->shift) / 8 + 1);
    filter->width = sizeof(uint64_t);
    for (const struct entry *entry = trie->entries; entry < trie->entries_end; entry++)
        filter->width = KW_MIN(filter->width, entry->anchor.len);
    for (const struct entry *entry = trie->entries; filter->bits && entry < trie->entries_end;
         entry++) {
        uint64_t bit = bit_of(filter, first_window(filter, entry->anchor, false));
        filter->bits[bit / 64] |= UINT64_C(1) << bit % 64;
    }
}

static void build_tries(struct builder *builder, struct kw_index *index)
{
    struct entry *end = kw_arena_alloc(builder->arena, builder->entries.count * sizeof *end);
    for (size_t i = 0, kind = 0; end && kind < KINDS; kind++) {
        const struct entry *first = end;
        for (; i < builder->entries.count && builder->entries.items[i].kind == kind; i++) {
            if (builder->choices.items[builder->entries.items[i].choice].taken)
                *end++ = builder->entries.items[i];
        }
        if (first == end)
            continue;
        index->tries[kind] =
            (struct trie){build_node(builder->arena, first, end, 0), first, end, {0}};
        if (kind == SUFFIX || kind == INFIX)
            build_sieve(builder->arena, &index->tries[kind]);
    }
}

struct kw_index *kw_index_build(struct kw_arena *arena, const struct kw_rule *rules, uint32_t count)
{
    struct builder builder = {.arena = arena};
    for (uint32_t i = 1; i < count; i++) {
        struct kw_strs patterns = kw_rule_patterns(&rules[i]);
        for (size_t j = 0; j < patterns.count; j++)
            offer_pattern(&builder, &rules[i], patterns.items[j]);
    }
    struct kw_index *index = builder.scratch.failed ? NULL : kw_arena_alloc(arena, sizeof *index);
    if (index && builder.entries.count && builder.choices.count) {
        index->rules = rules;
        qsort(builder.entries.items, builder.entries.count, sizeof(struct entry), compare_entries);
        count_crowds(&builder);
        take_cheapest_choices(&builder);
        build_tries(&builder, index);
    }
    kw_arena_free(&builder.scratch);
    return arena->failed ? NULL : index;
}

struct search {
    const struct kw_rule *rules;
    struct kw_str key, user;
    uint32_t db;
    uint32_t best;
    size_t finds;
};

static inline void try_entry(struct search *search, const struct entry *entry)
{
    const struct kw_rule *rule = &search->rules[entry->rule];
    if (entry->rule < search->best && kw_rule_has_db(rule, search->db) &&
        kw_rule_has_user(rule, search->user) &&
        (entry->key_proven || kw_glob_match(entry->pattern, search->key)))
        search->best = entry->rule;
}

/* Tries the entries of every anchor that the text starts with. */
static inline void walk(struct search *search, const struct node *node, struct kw_str text,
                        bool backwards)
{
    for (size_t at = 0; node && text.len - at >= node->label.len;) {
        for (size_t i = 0; i < node->label.len; i++) {
            if (byte_from(text, at++, backwards) != node->label.ptr[i])
                return;
        }
        search->finds += node->entries < node->entries_end;
        for (const struct entry *entry = node->entries;
             entry < node->entries_end && entry->rule < search->best; entry++)
            try_entry(search, entry);
        if (at == text.len)
            return;
        unsigned slot = (unsigned char)byte_from(text, at++, backwards) - node->lowest;
        node = slot < node->span ? node->children[slot] : NULL;
    }
}

static void walk_infixes(struct search *search, const struct trie *trie)
{
    const struct filter filter = trie->filter;
    struct kw_str key = search->key;
    uint64_t window = 0;
    search->finds = 0;
    for (size_t end = 1; end <= key.len && search->finds <= MOST_INFIX_FINDS; end++) {
        window = slide(&filter, window, key.ptr[end - 1]);
        if (lets_through(&filter, window) && end >= filter.width)
            walk(search, trie->root, kw_str_skip(key, end - filter.width), false);
    }
    if (search->finds <= MOST_INFIX_FINDS)
        return;
    for (const struct entry *entry = trie->entries; entry < trie->entries_end; entry++)
        try_entry(search, entry);
}

uint32_t kw_index_find(const struct kw_index *index, struct kw_str key, uint32_t db,
                       struct kw_str user)
{
    struct search search = {index->rules, key, user, db, UINT32_MAX, 0};
    walk(&search, index->tries[PREFIX].root, key, false);
    walk(&search, index->tries[USER].root, user, false);
    walk(&search, index->tries[DB].root, db_anchor(&db), false);
    const struct trie *suffixes = &index->tries[SUFFIX];
    if (suffixes->root && key.len >= suffixes->filter.width &&
        lets_through(&suffixes->filter, first_window(&suffixes->filter, key, true)))
        walk(&search, suffixes->root, key, true);
    if (index->tries[INFIX].root)
        walk_infixes(&search, &index->tries[INFIX]);
    return search.best == UINT32_MAX ? 0 : search.best;
}
