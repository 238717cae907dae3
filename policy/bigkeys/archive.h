/* The records of a snapshot, each a RESP array of bulk strings. docs/big-keys.md describes them. */
#pragma once

#include "protocol/commands/command.h"
#include "protocol/reply.h"
#include "protocol/write.h"

#define KW_MALFORMED_RECORD "it is damaged: a record is malformed"
#define KW_CHANGED_SINCE_SAVED "the key changed after it was saved; nothing was removed"

enum kw_record_kind {
    KW_RECORD_ADD,
    KW_RECORD_FRONT,
    KW_RECORD_FIELD_TTL,
    KW_RECORD_GROUP,
    KW_RECORD_CONSUMER,
    KW_RECORD_PENDING,
    KW_RECORD_IDS,
    KW_RECORD_IDMP, /* from version 2 */
};

/* `items` bulk strings must follow. */
void kw_record_start(struct kw_buf *out, enum kw_record_kind kind, size_t items);

/* Writes the elements of a reply in RESP2 as records, and returns how many there were. `items` are
 * as LRANGE, XRANGE or a scan gives them. */
uint64_t kw_records_add(struct kw_buf *out, enum kw_record_kind kind, enum kw_key_type type,
                        struct kw_value items);

/* Writes the command that applies one record of content to `key`, unless `out` is NULL. Returns how
 * many elements (or bytes of a string) it carries, or -1 if it is not a record of that type. */
int64_t kw_record_apply(struct kw_buf *out, struct kw_value value, enum kw_key_type type,
                        struct kw_str key);

/* Redis makes an entry pending only while it exists, and adds entries only at the end. So those
 * that have been deleted can be restored only into a stream that is still empty: its groups and
 * pending entries go ahead of the whole snapshot. Says whether this is one, and of which kind. */
bool kw_record_goes_ahead(struct kw_value record, enum kw_record_kind *kind);

/* For such a record, when it goes ahead and when the snapshot comes to it. Each returns how many
 * commands it wrote. */
uint32_t kw_record_apply_ahead(struct kw_buf *out, struct kw_value value, struct kw_str key);
uint32_t kw_record_apply_again(struct kw_buf *out, struct kw_value value, struct kw_str key);

bool kw_record_is(struct kw_value record, enum kw_record_kind kind);

/* About the least memory that a record's content takes in Redis. */
uint64_t kw_record_weight(struct kw_value value, enum kw_key_type type);

bool kw_archive_takes(enum kw_key_type type);

enum kw_key_change {
    KW_UNCHANGED,
    KW_CHANGED,
    KW_UNWATCHED
};

/* What the first and last records say, for a writer or a reader. Zero it first. */
struct kw_archive {
    enum kw_key_type type;
    int64_t ttl_ms; /* or -1 */
    enum kw_key_change change;
    uint32_t crc;
    bool ended;
    bool has_idmp; /* for a writer: an `idmp` record will follow, which makes it version 2 */
};

void kw_archive_write_head(struct kw_archive *archive, struct kw_buf *out, struct kw_str key);

/* Takes note of records of content that are being written. */
void kw_archive_count(struct kw_archive *archive, struct kw_str records);

/* Leaves the archive as it is, so more content may be written in place of this. */
void kw_archive_write_end(const struct kw_archive *archive, struct kw_buf *out);

/* Takes the next record. Returns what is wrong with it, or NULL. *content says whether it is one
 * for kw_record_apply. */
const char *kw_archive_read(struct kw_archive *archive, struct kw_str record, bool *content);
