#include "policy/layout/registry.h"

#include "policy/layout/names.h"
#include "policy/rules/glob.h"
#include "protocol/write.h"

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

void kw_registry_set_stamp(struct kw_registry *registry, struct kw_str stamp)
{
    copy_stamp(registry->stamp, stamp);
}

bool kw_registry_read_on(struct kw_registry_read *read, struct kw_str reply, struct kw_buf *out)
{
    struct kw_str page = kw_value_of(reply).items;
    struct kw_str cursor = reply.len ? kw_value_next(&page).text : KW_STR("0");
    struct kw_value fields = kw_value_next(&page);
    kw_buf_add(&read->fields, fields.items);
    read->count += fields.number;
    if (reply.len && (!fields.type || kw_str_is(cursor, "0")))
        return false;
    KW_WRITE_COMMAND(out, KW_STR("HSCAN"), KW_REGISTRY, cursor, KW_STR("COUNT"), KW_STR("4000"));
    return true;
}

static bool list(struct kw_registry *registry, struct kw_str field, uint64_t now_ms)
{
    bool is_pattern = kw_str_starts(field, KW_STR("p:"));
    if (!is_pattern && !kw_str_starts(field, KW_STR("k:")))
        return true;
    struct kw_str text = kw_str_skip(field, 2);
    bool is_new = !is_pattern && !kw_registry_find(registry, text, false);
    struct kw_entry *entry = kw_registry_add(registry, text, is_pattern, now_ms);
    if (entry && is_new && registry->on_listed)
        registry->on_listed(registry, text);
    return entry && (entry->listed = true);
}

static void unlist(struct kw_entry *entry, uint64_t now_ms)
{
    if (entry && entry->listed) {
        entry->listed = false;
        entry->seen_ms = now_ms;
    }
}

bool kw_registry_update(struct kw_registry *registry, struct kw_value fields, uint64_t now_ms)
{
    for (struct kw_entry *entry = NULL; (entry = kw_registry_next(registry, entry));)
        unlist(entry, now_ms);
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
            complete &= list(registry, field, now_ms);
    }
    if (!complete)
        registry->stamp[0] = 0;
    return complete;
}

/* A change is a line feed, the stamps before and after, + or -, and a field after its length. */
static bool take_change(struct kw_registry *registry, struct kw_str *changes, uint64_t now_ms)
{
    struct kw_str before = kw_str_cut(changes, ' '), after = kw_str_cut(changes, ' ');
    struct kw_str size = kw_str_cut(changes, ' ');
    int64_t len;
    if (!before.len || !kw_str_equal(kw_str_skip(before, 1), kw_str_of(registry->stamp)) ||
        !size.len || !kw_str_to_int(kw_str_skip(size, 1), &len) || (uint64_t)len > changes->len)
        return false;
    struct kw_str field = {changes->ptr, (size_t)len};
    *changes = kw_str_skip(*changes, field.len);
    if (!kw_str_starts(field, KW_STR("k:")) ||
        (size.ptr[0] == '+' && !list(registry, field, now_ms)))
        return false;
    if (size.ptr[0] == '-')
        unlist(kw_registry_find(registry, kw_str_skip(field, 2), false), now_ms);
    copy_stamp(registry->stamp, after);
    return true;
}

bool kw_registry_follow(struct kw_registry *registry, struct kw_str changes, struct kw_str stamp,
                        uint64_t now_ms)
{
    char start[sizeof registry->stamp + 2];
    int len = snprintf(start, sizeof start, "\n%s ", registry->stamp);
    const char *first =
        registry->stamp[0] && changes.len ? memmem(changes.ptr, changes.len, start, len) : NULL;
    if (!first)
        return false;
    changes = kw_str_skip(changes, (size_t)(first - changes.ptr));
    while (changes.len)
        if (!take_change(registry, &changes, now_ms))
            return false;
    return kw_str_equal(stamp, kw_str_of(registry->stamp));
}

static size_t prune(struct kw_entry **table, uint64_t before_ms, bool all)
{
    size_t left = 0;
    struct kw_entry *entry, *next;
    HASH_ITER (hh, *table, entry, next) {
        if (all || (!entry->listed && entry->seen_ms < before_ms)) {
            HASH_DEL(*table, entry); /* NOLINT(clang-analyzer-*): it cannot follow uthash */
            free(entry);
        } else {
            left += !entry->listed;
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
