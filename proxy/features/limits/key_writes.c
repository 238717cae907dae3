#include "proxy/features/limits/key_writes.h"

#include "proxy/conn/session/transaction.h"
#include "proxy/features/limits/pending_check.h"

enum {
    MOST_INHERITED = 65536 /* calls in a transaction, or a chain of COPYs would square them */
};

static struct kw_key_writes *writes_of(struct kw_writes_by_key *by_key, uint64_t id)
{
    struct kw_key_writes *writes;
    HASH_FIND(hh, by_key->keys, &id, sizeof id, writes);
    if (writes || !(writes = calloc(1, sizeof *writes)))
        return writes;
    writes->id = id;
    HASH_ADD(hh, by_key->keys, id, sizeof id, writes);
    if (writes->hh.tbl)
        return writes;
    free(writes);
    return NULL;
}

static bool disturbs(const struct kw_call *call)
{
    if (!kw_command_grows(call->command))
        return kw_command_may_enlarge(call->command);
    struct kw_growth growth = kw_call_growth(call);
    return growth.reach || growth.capped;
}

static const struct kw_queued_write *write_at(const struct kw_key_writes *writes, size_t index)
{
    const void *calls = kw_buf_str(&writes->calls).ptr;
    return index < kw_key_writes_count(writes) ? (const struct kw_queued_write *)calls + index
                                               : NULL;
}

static void append(struct kw_buf *calls, struct kw_queued_write write)
{
    kw_buf_add(calls, (struct kw_str){(const char *)&write, sizeof write});
}

static void swap_ways(struct kw_key_writes *writes)
{
    struct kw_buf calls = writes->calls;
    writes->calls = writes->other;
    writes->other = calls;
}

static bool is_fork(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return (id == KW_CMD_RENAME || id == KW_CMD_RENAMENX || id == KW_CMD_COPY) &&
           !kw_call_find(call, 3, "db") && !kw_str_equal(call->argv[1], call->argv[2]);
}

static void add_fork(struct kw_writes_by_key *by_key, const struct kw_call *call)
{
    const struct kw_key_writes *source = writes_of(by_key, kw_key_id(by_key->db, call->argv[1]));
    struct kw_key_writes *destination = writes_of(by_key, kw_key_id(by_key->db, call->argv[2]));
    if (!source || !destination ||
        (by_key->inherited += kw_key_writes_count(source)) > MOST_INHERITED)
        return;
    kw_buf_clear(&destination->other);
    kw_buf_add(&destination->other, kw_buf_str(&source->calls));
    append(&destination->other, (struct kw_queued_write){by_key->scanned, 1, true});
    append(&destination->calls, (struct kw_queued_write){by_key->scanned, 2, true});
    if (call->command->id == KW_CMD_RENAME || kw_call_find(call, 3, "replace"))
        swap_ways(destination);
    destination->fork = by_key->scanned;
    destination->disturbed = true;
    kw_key_writes_restart(destination);
}

static void add_call(struct kw_writes_by_key *by_key, const struct kw_call *call)
{
    if (is_fork(call))
        add_fork(by_key, call);
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        struct kw_queued_write write = {by_key->scanned, kw_keys_at(keys, i), false};
        struct kw_key_writes *writes =
            writes_of(by_key, kw_key_id(by_key->db, call->argv[write.key_at]));
        const struct kw_queued_write *last =
            writes ? write_at(writes, kw_key_writes_count(writes) - 1) : NULL;
        if (!writes || (last && last->offset == write.offset))
            continue;
        append(&writes->calls, write);
        if (kw_buf_len(&writes->other))
            append(&writes->other, write);
        writes->disturbed |= disturbs(call);
    }
}

struct kw_key_writes *kw_transaction_writes(struct kw_client *client, struct kw_str key)
{
    struct kw_writes_by_key *by_key = &client->limits->by_key;
    struct kw_str queued = kw_transaction_queued(client);
    if (!by_key->scanned)
        by_key->db = client->pool->db;
    struct kw_str rest = kw_str_skip(queued, KW_MIN(by_key->scanned, queued.len));
    for (struct kw_call call; kw_limits_parse(client->worker, &rest, &call);) {
        int64_t db;
        if (call.command->id == KW_CMD_SELECT && call.argc == 2 && kw_str_to_int(call.argv[1], &db))
            by_key->db = db;
        else if (call.command->flags & KW_WRITES && kw_call_arity_ok(&call))
            add_call(by_key, &call);
        by_key->scanned = queued.len - rest.len;
    }
    return writes_of(by_key, kw_key_id(client->db, key));
}

static void free_writes(struct kw_key_writes *writes)
{
    kw_key_writes_restart(writes);
    kw_buf_free(&writes->calls);
    kw_buf_free(&writes->other);
    free(writes);
}

void kw_writes_by_key_clear(struct kw_writes_by_key *by_key)
{
    KW_HASH_FREE(by_key->keys, free_writes);
    by_key->scanned = by_key->inherited = 0;
}

const struct kw_queued_write *kw_key_writes_call(const struct kw_key_writes *writes,
                                                 struct kw_client *client, size_t index,
                                                 struct kw_call *call)
{
    const struct kw_queued_write *write = write_at(writes, index);
    if (!write)
        return NULL;
    struct kw_str queued = kw_transaction_queued(client);
    struct kw_str rest = kw_str_skip(queued, KW_MIN(write->offset, queued.len));
    return kw_limits_parse(client->worker, &rest, call) ? write : NULL;
}

struct kw_str kw_key_writes_origin(const struct kw_key_writes *writes, struct kw_client *client,
                                   struct kw_str key)
{
    struct kw_call call;
    const struct kw_queued_write *first = kw_key_writes_call(writes, client, 0, &call);
    return first ? call.argv[first->key_at] : key;
}

bool kw_key_writes_take_other_way(struct kw_key_writes *writes, const struct kw_queued_write *fork)
{
    if (!kw_buf_len(&writes->other) || fork->offset != writes->fork)
        return false;
    swap_ways(writes);
    kw_buf_free(&writes->other);
    kw_key_writes_restart(writes);
    return true;
}

void kw_key_writes_restart(struct kw_key_writes *writes)
{
    kw_forecast_free(&writes->forecast);
    writes->measured = false;
    writes->applied = 0;
}
