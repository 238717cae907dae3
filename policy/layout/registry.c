#include "policy/layout/registry.h"

#include "policy/rules/glob.h"

#include <stdio.h>

struct kw_entry *kw_registry_find(const struct kw_registry *registry, struct kw_str text,
                                  bool is_pattern)
{
    struct kw_entry *table = is_pattern ? registry->patterns : registry->keys, *entry;
    HASH_FIND(hh, table, text.ptr, text.len, entry);
    return entry;
}

static size_t literal_start(struct kw_str pattern)
{
    size_t len = 0;
    while (len < pattern.len && !memchr("*?[\\", pattern.ptr[len], 4))
        len++;
    return len;
}

struct kw_entry *kw_registry_add(struct kw_registry *registry, struct kw_str text, bool is_pattern,
                                 uint64_t now_ms)
{
    struct kw_entry *entry = kw_registry_find(registry, text, is_pattern);
    if (!entry && (entry = calloc(1, sizeof *entry + 2 + text.len))) {
        memcpy(entry->bytes, is_pattern ? "p:" : "k:", 2);
        memcpy(entry->bytes + 2, text.ptr, text.len);
        entry->field = (struct kw_str){entry->bytes, 2 + text.len};
        entry->text = kw_str_skip(entry->field, 2);
        entry->is_pattern = is_pattern;
        entry->literal = is_pattern ? literal_start(text) : text.len;
        struct kw_entry **table = is_pattern ? &registry->patterns : &registry->keys;
        HASH_ADD_KEYPTR(hh, *table, entry->text.ptr, text.len, entry);
        if (!entry->hh.tbl) {
            free(entry);
            return NULL;
        }
    }
    if (entry)
        entry->seen_ms = now_ms;
    return entry;
}

static struct kw_str literal_of(const struct kw_entry *entry)
{
    return (struct kw_str){entry->text.ptr, entry->literal};
}

struct kw_entry *kw_registry_match(const struct kw_registry *registry, struct kw_str key)
{
    for (struct kw_entry *entry = registry->patterns; entry; entry = entry->hh.next) {
        struct kw_str rest = kw_str_skip(entry->text, entry->literal);
        if (kw_str_starts(key, literal_of(entry)) &&
            (kw_str_equal(rest, KW_STR("*")) || kw_glob_match(entry->text, key)))
            return entry;
    }
    return kw_registry_find(registry, key, false);
}

struct kw_entry *kw_registry_next(const struct kw_registry *registry, const struct kw_entry *entry)
{
    if (!entry)
        return registry->patterns ? registry->patterns : registry->keys;
    return entry->hh.next || !entry->is_pattern ? entry->hh.next : registry->keys;
}

bool kw_registry_reached_by(const struct kw_registry *registry, struct kw_str sort_pattern)
{
    struct kw_str after = sort_pattern, before = kw_str_cut(&after, '*');
    const char *arrow = after.len ? memmem(after.ptr, after.len, "->", 2) : NULL;
    if (!arrow || arrow + 2 == after.ptr + after.len)
        return false;
    after.len = (size_t)(arrow - after.ptr);
    for (struct kw_entry *entry = NULL; (entry = kw_registry_next(registry, entry));) {
        struct kw_str start = literal_of(entry);
        if (entry->is_pattern
                ? kw_str_starts(start, before) || kw_str_starts(before, start)
                : start.len >= before.len + after.len && kw_str_starts(start, before) &&
                      kw_str_equal(kw_str_skip(start, start.len - after.len), after))
            return true;
    }
    return false;
}

static void copy_stamp(char stamp[24], struct kw_str text)
{
    snprintf(stamp, 24, "%.*s", (int)KW_MIN(text.len, 23), text.len ? text.ptr : "");
}

static bool list(struct kw_registry *registry, struct kw_str field, struct kw_str value,
                 uint64_t now_ms)
{
    bool is_pattern = kw_str_starts(field, KW_STR("p:"));
    if (!is_pattern && !kw_str_starts(field, KW_STR("k:")))
        return true;
    struct kw_entry *entry = kw_registry_add(registry, kw_str_skip(field, 2), is_pattern, now_ms);
    if (!entry)
        return false;
    int64_t since;
    if (!kw_str_to_int(value, &since) || since < 1)
        since = 1;
    if (entry->since && entry->since != -since)
        entry->ripe_ms = 0;
    entry->since = since;
    return true;
}

bool kw_registry_update(struct kw_registry *registry, struct kw_value fields, uint64_t now_ms)
{
    /* Negative until it is found again. */
    for (struct kw_entry *entry = NULL; (entry = kw_registry_next(registry, entry));)
        entry->since = -entry->since;
    registry->stamp[0] = registry->born[0] = 0;
    registry->unknown_version = false;

    bool complete = true;
    for (int64_t left = fields.number; left >= 2 && fields.items.len; left -= 2) {
        struct kw_str field = kw_value_next(&fields.items).text;
        struct kw_str value = kw_value_next(&fields.items).text;
        if (kw_str_is(field, "version"))
            registry->unknown_version = !kw_str_is(value, "1");
        else if (kw_str_is(field, "stamp"))
            copy_stamp(registry->stamp, value);
        else if (kw_str_is(field, "born"))
            copy_stamp(registry->born, value);
        else
            complete &= list(registry, field, value, now_ms);
    }

    for (struct kw_entry *entry = NULL; (entry = kw_registry_next(registry, entry));) {
        if (entry->since < 0)
            entry->seen_ms = now_ms;
        if (entry->since <= 0)
            entry->since = 0, entry->ripe_ms = 0;
    }
    if (!complete)
        registry->stamp[0] = 0;
    return complete;
}

static size_t prune(struct kw_entry **table, uint64_t before_ms, bool all)
{
    size_t left = 0;
    struct kw_entry *entry, *next;
    HASH_ITER (hh, *table, entry, next) {
        if (all || (!entry->since && entry->seen_ms < before_ms && !entry->claiming)) {
            HASH_DEL(*table, entry); /* NOLINT(clang-analyzer-*): it cannot follow uthash */
            free(entry);
        } else {
            left += !entry->since;
        }
    }
    return left;
}

size_t kw_registry_prune(struct kw_registry *registry, uint64_t before_ms)
{
    return prune(&registry->keys, before_ms, false) + prune(&registry->patterns, before_ms, false);
}

void kw_registry_free(struct kw_registry *registry)
{
    prune(&registry->keys, 0, true);
    prune(&registry->patterns, 0, true);
}
