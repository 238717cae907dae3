#include "proxy/features/hotkeys/read_table.h"

#include <stdlib.h>

enum {
    ALLOCATOR_BYTES = 64 /* headers and a share of the table's buckets, for each entry */
};

struct kw_read_entry *kw_read_entry_new(const struct kw_call *call)
{
    struct kw_read_entry *entry = malloc(sizeof *entry);
    struct kw_call *copy = entry ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(entry);
        return NULL;
    }
    *entry = (struct kw_read_entry){.call = copy, .refs = 1};
    return entry;
}

void kw_read_entry_unref(struct kw_read_entry *entry)
{
    if (--entry->refs)
        return;
    free((void *)entry->reply.ptr);
    free(entry->call);
    free(entry);
}

static size_t size_of(const struct kw_read_entry *entry)
{
    const struct kw_call *call = entry->call;
    return ALLOCATOR_BYTES + sizeof *entry + sizeof *call + call->argc * sizeof *call->argv +
           call->raw.len + entry->reply.len;
}

struct kw_read_entry *kw_read_table_find(struct kw_read_table *table, const struct kw_call *call)
{
    if (!table->latest || !kw_str_equal(table->latest->call->raw, call->raw))
        HASH_FIND(hh, table->entries, call->raw.ptr, call->raw.len, table->latest);
    return table->latest;
}

/* Takes over a reference. */
static bool insert(struct kw_read_table *table, struct kw_read_entry *entry)
{
    HASH_ADD_KEYPTR(hh, table->entries, entry->call->raw.ptr, entry->call->raw.len, entry);
    if (!entry->hh.tbl) {
        kw_read_entry_unref(entry);
        return false;
    }
    table->bytes += size_of(entry);
    return true;
}

struct kw_read_entry *kw_read_table_add(struct kw_read_table *table, const struct kw_call *call)
{
    struct kw_read_entry *entry = kw_read_entry_new(call);
    return entry && insert(table, entry) ? entry : NULL;
}

void kw_read_table_fill(struct kw_read_table *table, struct kw_read_entry *entry,
                        struct kw_str reply)
{
    char *copy = malloc(reply.len);
    if (!copy)
        return;
    entry->reply = (struct kw_str){memcpy(copy, reply.ptr, reply.len), reply.len};
    table->bytes += reply.len;
}

static void take_out(struct kw_read_table *table, struct kw_read_entry *entry)
{
    table->bytes -= size_of(entry);
    table->latest = NULL;
    HASH_DEL(table->entries, entry);
}

void kw_read_table_drop(struct kw_read_table *table, struct kw_read_entry *entry)
{
    take_out(table, entry);
    kw_read_entry_unref(entry);
}

void kw_read_table_sweep(struct kw_read_table *table, uint32_t most)
{
    for (uint32_t left = KW_MIN(most, HASH_COUNT(table->entries)); left && table->entries; left--) {
        struct kw_read_entry *oldest = table->entries;
        if (!oldest->reply.ptr) /* NOLINT(clang-analyzer-unix.Malloc): uthash misleads it */
            return;             /* it is being filled, and so is all that is younger */
        take_out(table, oldest);
        if (oldest->used) {
            oldest->used = false;
            insert(table, oldest);
        } else {
            kw_read_entry_unref(oldest);
        }
    }
}

void kw_read_table_clear(struct kw_read_table *table)
{
    KW_HASH_FREE(table->entries, kw_read_entry_unref);
    *table = (struct kw_read_table){0};
}
