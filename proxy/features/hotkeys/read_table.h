/* Distinct reads of one key in one protocol, each with its reply once that is known. */
#pragma once

#include "protocol/call.h"
#include "protocol/hash.h"

struct kw_read_entry {
    struct kw_call *call;
    struct kw_str reply; /* has a NULL ptr until it is known */
    uint32_t refs;
    bool used; /* since the last sweep passed it */
    UT_hash_handle hh;
};

/* Zero first. */
struct kw_read_table {
    struct kw_read_entry *entries;
    struct kw_read_entry *latest; /* last found, which saves hashing a read that repeats */
    size_t bytes;
};

/* Returns one reference to an entry in no table, or NULL if memory has run out. */
struct kw_read_entry *kw_read_entry_new(const struct kw_call *call);
void kw_read_entry_unref(struct kw_read_entry *entry);

struct kw_read_entry *kw_read_table_find(struct kw_read_table *table, const struct kw_call *call);

/* Returns the table's own reference, or NULL if memory has run out. */
struct kw_read_entry *kw_read_table_add(struct kw_read_table *table, const struct kw_call *call);

/* Keeps a copy of the reply, if there is memory. */
void kw_read_table_fill(struct kw_read_table *table, struct kw_read_entry *entry,
                        struct kw_str reply);

void kw_read_table_drop(struct kw_read_table *table, struct kw_read_entry *entry);

/* Looks at the `most` oldest, and drops those that were not used since they were last looked at. */
void kw_read_table_sweep(struct kw_read_table *table, uint32_t most);

void kw_read_table_clear(struct kw_read_table *table);
