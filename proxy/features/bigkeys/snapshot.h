/* KEYWEIR SNAPSHOT: reads a key as pages of records. snapshot.c reads the content, and groups.c
 * what a stream has besides. */
#pragma once

#include "policy/bigkeys/archive.h"
#include "proxy/features/bigkeys/pipe.h"

struct kw_snapshot {
    struct kw_job job;
    enum kw_key_type type;
    bool field_ttls, last_page;
    bool ran_dry;   /* the last page was empty */
    bool drop_idmp; /* the ids that a stream remembers of idempotent producers may be left out */
    uint64_t pages, length; /* the length is the key's at the start */
    struct kw_buf sample;   /* from lua/replaced.lua */
    uint64_t asked;         /* elements, for the page in hand */
    uint64_t fitting;       /* elements that make a page of about the right size */
    struct kw_buf cursor;   /* or an id */
    struct kw_buf held;     /* an envelope and then its value, or the groups left to read */
    uint64_t stored;        /* bytes of a string read so far */
};

/* Takes a stream's XINFO. Fails the job, and returns false, if a snapshot would lose something. */
KW_MUST_CHECK bool kw_snapshot_can_hold(struct kw_job *job, struct kw_value stream);

void kw_snapshot_read_groups(struct kw_job *job, struct kw_str reply);
void kw_snapshot_finish(struct kw_job *job, struct kw_str reply);

/* Makes the cursor the start of the range after a stream id. Returns false if no id can follow. */
static inline bool kw_snapshot_go_past(struct kw_snapshot *snapshot, struct kw_str id)
{
    kw_buf_clear(&snapshot->cursor);
    kw_buf_printf(&snapshot->cursor, "(%.*s", (int)id.len, id.ptr);
    return !kw_str_is(id, "18446744073709551615-18446744073709551615");
}
