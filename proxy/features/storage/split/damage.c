#include "proxy/features/storage/split/damage.h"

#include "conf/text.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/jobs/write.h"
#include "proxy/runtime/log.h"

struct audit {
    struct kw_query query;
    struct kw_waiter *to;
};

void kw_warn_of_key(const char *subject, struct kw_str key, uint32_t db, const char *rest)
{
    KW_SCOPED_BUF(name);
    kw_buf_add_escaped(&name, key);
    kw_log(KW_LOG_WARNING, "the %s %s in db %u %s", subject, kw_text_of(&name), db, rest);
}

void kw_damage_report(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    if (!kw_memo_once(worker->split, KW_MEMO_LOGGED, db, key, KW_WARN_AGAIN_MS))
        return;
    KW_METRIC(worker, split_keys_damaged)++;
    kw_warn_of_key("split key", key, db,
                   "is damaged: its buckets have lost elements, so a miss is now an error; restore "
                   "a snapshot, or run keyweir repair on it");
}

void kw_eviction_report(struct kw_worker *worker, uint32_t db, struct kw_str key)
{
    KW_METRIC(worker, split_keys_evicted)++;
    kw_warn_of_key("split key", key, db,
                   "was evicted whole: maxmemory-policy lets Redis evict its buckets, and it could "
                   "not be merged in time");
}

void kw_audit_write(struct kw_buf *out, struct kw_str key, enum kw_audit audit)
{
    static const char *const words[] = {"cheaply", "fully", "unless-damaged"};
    KW_WRITE_STEM_SCRIPT(out, &kw_script_audit, key, kw_str_of(words[audit]));
}

void kw_audit_take(struct kw_worker *worker, uint32_t db, struct kw_str key, struct kw_str reply)
{
    struct kw_str items = kw_value_of(reply).items, outcome = kw_value_next(&items).text;
    struct kw_marker marker;
    if (kw_marker_parse(kw_value_next(&items), &marker) != KW_MARKER_OK)
        return;
    if (kw_str_is(outcome, "evicted")) {
        kw_eviction_report(worker, db, key);
        kw_maintain_buckets(worker, db, key, &marker, KW_EVIDENCE_NONE);
    } else if (marker.lost) {
        kw_damage_report(worker, db, key);
    }
}

static void audited(struct kw_query *query, struct kw_str reply)
{
    kw_audit_take(query->pool->worker, query->pool->db, query->key, reply);
    kw_waiter_done(((struct audit *)query)->to, KW_STR("-" KW_DAMAGED_TEXT "\r\n"));
}

void kw_damage_audit(struct kw_worker *worker, uint32_t db, struct kw_str key, enum kw_audit how,
                     struct kw_waiter *to)
{
    struct audit *audit = kw_query_new(kw_pool_of_proxy(worker, db, 2), key, sizeof *audit);
    if (!audit)
        return kw_waiter_done(to, KW_REPLY_NO_MEMORY);
    audit->to = to;
    KW_SCOPED_BUF(command);
    kw_audit_write(&command, key, how);
    kw_query_send(&audit->query, &command, 1, audited);
}

void kw_damage_note(struct kw_worker *worker, uint32_t db, struct kw_str key, struct kw_str message)
{
    if (kw_str_equal(message, KW_STR(KW_DAMAGED_TEXT)))
        kw_damage_audit(worker, db, key, KW_AUDIT_SHORTFALL, &kw_ignore);
}
