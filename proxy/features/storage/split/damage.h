/* A split key is damaged if its buckets hold fewer elements than its marker counts. Reads may not
 * write, so one that finds this has lua/audit.lua record it under the proxy's login. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/storage/split/state.h"

#define KW_DAMAGED_TEXT "DAMAGED This split key has lost elements; see keyweir repair"

enum kw_audit {
    KW_AUDIT_CHEAPLY, /* unless the key has too many buckets to count without a stall */
    KW_AUDIT_FULLY,
    KW_AUDIT_SHORTFALL /* fully, unless the key is known to be damaged */
};

/* `to` gets the error for a damaged key, once the outcome is in the marker. */
void kw_damage_audit(struct kw_worker *worker, uint32_t db, struct kw_str key, enum kw_audit how,
                     struct kw_waiter *to);

/* Audits the key if the message is KW_DAMAGED_TEXT. */
void kw_damage_note(struct kw_worker *worker, uint32_t db, struct kw_str key,
                    struct kw_str message);

/* An audit's two halves, for a job. */
void kw_audit_write(struct kw_buf *out, struct kw_str key, enum kw_audit audit);
void kw_audit_take(struct kw_worker *worker, uint32_t db, struct kw_str key, struct kw_str reply);

/* Tell the operator. Each is cheap to repeat. */
void kw_damage_report(struct kw_worker *worker, uint32_t db, struct kw_str key);
void kw_eviction_report(struct kw_worker *worker, uint32_t db, struct kw_str key);

/* Logs "the SUBJECT KEY in db DB REST". */
void kw_warn_of_key(const char *subject, struct kw_str key, uint32_t db, const char *rest);
#define KW_WARN_AGAIN_MS (3600 * 1000)
