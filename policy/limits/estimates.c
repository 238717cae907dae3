#include "policy/limits/estimates.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    SHARDS = 64,
    SHARD_KEYS = 512, /* besides those that are pinned */
    FILTER_SIZE = 1 << 16,
    LEAST_STEP = 16,
    TURN_MS = 100,
};

struct shard {
    pthread_mutex_t lock;
    struct kw_estimate *keys; /* oldest first */
    struct kw_estimates *table;
} __attribute__((aligned(64)));

struct kw_estimates {
    struct shard shards[SHARDS];
    atomic_uint *count;
    atomic_uint_fast64_t epoch;
    atomic_uint filter[FILTER_SIZE]; /* keys held, by hash, so that other keys take no lock */
};

struct kw_estimate {
    uint64_t id;
    struct shard *shard;
    uint32_t pins;
    uint32_t reads; /* in a row, each soon after the last */
    uint64_t used_ms, read_ms, claimed_ms;

    struct kw_size reserved, settled;  /* running totals */
    uint64_t growths, settled_growths; /* writes that were not shown to be updates in place */
    uint64_t epoch;

    enum kw_key_type type; /* KW_TYPE_ANY until it is measured */
    bool has_bytes;
    struct kw_size measured;
    struct kw_mark mark;

    /* A client that must see the others' writes finish holds back new ones meanwhile. */
    uint64_t turn, turn_ends_ms;
    UT_hash_handle hh;
};

static struct shard *lock_shard(struct shard *shard)
{
    pthread_mutex_lock(&shard->lock);
    return shard;
}

static void unlock_shard(struct shard **shard)
{
    pthread_mutex_unlock(&(*shard)->lock);
}

/* Holds the lock to the end of the scope. */
#define LOCK(which) \
    __attribute__((cleanup(unlock_shard), unused)) struct shard *locked = lock_shard(which)

/* Workers read the clock at different moments, so `then` may be a little ahead. */
static bool within(uint64_t then_ms, uint64_t now_ms, uint64_t span_ms)
{
    return now_ms < then_ms + span_ms;
}

struct kw_estimates *kw_estimates_new(atomic_uint *count)
{
    struct kw_estimates *estimates = aligned_alloc(64, sizeof *estimates);
    if (!estimates)
        return NULL;
    memset(estimates, 0, sizeof *estimates);
    estimates->count = count;
    for (size_t i = 0; i < SHARDS; i++) {
        pthread_mutex_init(&estimates->shards[i].lock, NULL);
        estimates->shards[i].table = estimates;
    }
    return estimates;
}

static atomic_uint *filter_cell(struct kw_estimates *estimates, uint64_t id)
{
    return &estimates->filter[id / SHARDS % FILTER_SIZE];
}

static void drop(struct shard *shard, struct kw_estimate *estimate)
{
    HASH_DEL(shard->keys, estimate);
    --*filter_cell(shard->table, estimate->id);
    --*shard->table->count;
    free(estimate);
}

void kw_estimates_sweep(struct kw_estimates *estimates, uint64_t now_ms)
{
    for (size_t i = 0; i < SHARDS; i++) {
        LOCK(&estimates->shards[i]);
        struct kw_estimate *estimate;
        struct kw_estimate *next;
        HASH_ITER (hh, locked->keys, estimate, next)
            if (!estimate->pins && !within(estimate->used_ms, now_ms, KW_ESTIMATE_LEASE_MS))
                drop(locked, estimate);
    }
}

void kw_estimates_free(struct kw_estimates *estimates)
{
    if (estimates)
        kw_estimates_sweep(estimates, UINT64_MAX);
    free(estimates);
}

static struct kw_estimate *find(struct shard *shard, uint64_t id)
{
    struct kw_estimate *estimate;
    HASH_FIND_BYHASHVALUE(hh, shard->keys, &id, sizeof id, (unsigned)(id >> 32), estimate);
    return estimate;
}

bool kw_estimates_forget(struct kw_estimates *estimates, uint64_t id)
{
    if (!*filter_cell(estimates, id))
        return false;
    LOCK(&estimates->shards[id % SHARDS]);
    struct kw_estimate *estimate = find(locked, id);
    if (estimate)
        estimate->epoch++;
    return estimate;
}

void kw_estimates_forget_all(struct kw_estimates *estimates)
{
    estimates->epoch++;
}

static void make_room(struct shard *shard)
{
    if (HASH_COUNT(shard->keys) < SHARD_KEYS)
        return;
    /* A long transaction can pin any number, so look at the oldest few only. */
    struct kw_estimate *estimate = shard->keys;
    for (int looked = 0; looked < 32; looked++, estimate = estimate->hh.next) {
        if (!estimate->pins) {
            drop(shard, estimate);
            return;
        }
    }
}

static struct kw_estimate *add(struct shard *shard, uint64_t id)
{
    make_room(shard);
    struct kw_estimate *estimate = malloc(sizeof *estimate);
    if (!estimate)
        return NULL;
    *estimate = (struct kw_estimate){.id = id, .shard = shard};
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow uthash */
    HASH_ADD_BYHASHVALUE(hh, shard->keys, id, sizeof id, (unsigned)(id >> 32), estimate);
    if (!estimate->hh.tbl) {
        free(estimate);
        return NULL;
    }
    ++*filter_cell(shard->table, id);
    ++*shard->table->count;
    return estimate;
}

struct kw_estimate *kw_estimate_pin(struct kw_estimates *estimates, uint64_t id, uint64_t now_ms)
{
    LOCK(&estimates->shards[id % SHARDS]);
    struct kw_estimate *estimate = find(locked, id);
    if (!estimate)
        estimate = add(locked, id);
    if (estimate) {
        estimate->pins++;
        estimate->used_ms = now_ms;
    }
    return estimate;
}

void kw_estimate_unpin(struct kw_estimate *estimate)
{
    LOCK(estimate->shard);
    estimate->pins--;
}

static uint64_t epoch_of(const struct kw_estimate *estimate)
{
    return estimate->epoch + estimate->shard->table->epoch;
}

struct kw_mark kw_estimate_mark(struct kw_estimate *estimate, uint64_t now_ms)
{
    LOCK(estimate->shard);
    return (struct kw_mark){estimate->settled, epoch_of(estimate), estimate->settled_growths,
                            now_ms};
}

void kw_estimate_measured(struct kw_estimate *estimate, const struct kw_mark *mark,
                          enum kw_key_type type, struct kw_size size, bool has_bytes)
{
    LOCK(estimate->shard);
    if (mark->epoch != epoch_of(estimate) || mark->time_ms < estimate->mark.time_ms)
        return;
    estimate->type = type;
    estimate->has_bytes = has_bytes;
    estimate->measured = size;
    estimate->mark = *mark;
}

static bool is_current(const struct kw_estimate *estimate, uint64_t now_ms, uint64_t lease_ms)
{
    return estimate->type && estimate->mark.epoch == epoch_of(estimate) &&
           within(estimate->mark.time_ms, now_ms, lease_ms);
}

static struct kw_size sum(struct kw_size a, struct kw_size b)
{
    return (struct kw_size){a.length + b.length, a.bytes + b.bytes};
}

static struct kw_size difference(struct kw_size a, struct kw_size b)
{
    return (struct kw_size){a.length - b.length, a.bytes - b.bytes};
}

static struct kw_size unseen_by(const struct kw_estimate *estimate, const struct kw_mark *mark)
{
    return difference(estimate->reserved, mark->settled);
}

bool kw_estimate_claim_probe(struct kw_estimate *estimate, bool to_read, uint64_t now_ms)
{
    LOCK(estimate->shard);
    uint64_t lease_ms = to_read ? KW_ESTIMATE_READ_LEASE_MS : KW_ESTIMATE_LEASE_MS;
    if (estimate->claimed_ms == now_ms || is_current(estimate, now_ms, lease_ms / 2))
        return false;
    estimate->claimed_ms = now_ms;
    if (to_read) {
        estimate->reads = KW_ESTIMATE_BUSY_READS;
        estimate->read_ms = now_ms;
    }
    return true;
}

bool kw_estimate_for_read(struct kw_estimate *estimate, enum kw_key_type type, uint64_t now_ms,
                          uint64_t *length)
{
    LOCK(estimate->shard);
    if (!within(estimate->read_ms, now_ms, KW_ESTIMATE_READ_LEASE_MS))
        estimate->reads = 0;
    estimate->read_ms = now_ms;
    if (estimate->reads < KW_ESTIMATE_BUSY_READS) {
        estimate->reads++;
        return false;
    }
    *length = estimate->measured.length + unseen_by(estimate, &estimate->mark).length;
    return estimate->type == type && is_current(estimate, now_ms, KW_ESTIMATE_READ_LEASE_MS);
}

static bool fits(struct kw_size size, struct kw_size limit)
{
    return size.length <= limit.length && size.bytes <= limit.bytes;
}

static enum kw_room end_turn(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                             enum kw_room room)
{
    if (estimate->turn == wanted->client)
        estimate->turn = 0;
    return room;
}

static enum kw_room reserve(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                            bool grows)
{
    estimate->reserved = sum(estimate->reserved, wanted->growth);
    estimate->growths += grows && wanted->growth.length;
    return end_turn(estimate, wanted, KW_ROOM_RESERVED);
}

static bool is_anothers_turn(const struct kw_estimate *estimate,
                             const struct kw_room_request *wanted)
{
    return estimate->turn && estimate->turn != wanted->client &&
           wanted->now_ms < estimate->turn_ends_ms;
}

enum kw_room kw_estimate_try(struct kw_estimate *estimate, const struct kw_room_request *wanted)
{
    LOCK(estimate->shard);
    /* A transaction that holds room goes on, since it is what the turn waits for. */
    if (is_anothers_turn(estimate, wanted) && !wanted->held.length)
        return KW_ROOM_WAIT;
    if (estimate->type != wanted->type)
        return KW_ROOM_UNKNOWN;
    struct kw_size unseen = unseen_by(estimate, &estimate->mark);
    if (!fits(sum(sum(estimate->measured, unseen), wanted->growth), wanted->limit))
        return KW_ROOM_TIGHT;
    struct kw_size step = {KW_MAX(wanted->limit.length / KW_ESTIMATE_PARTS, LEAST_STEP),
                           wanted->limit.bytes / KW_ESTIMATE_PARTS};
    if (!is_current(estimate, wanted->now_ms, KW_ESTIMATE_LEASE_MS) ||
        !fits(difference(unseen, wanted->held), step) ||
        (wanted->limit.bytes != KW_UNLIMITED && !estimate->has_bytes))
        return KW_ROOM_UNKNOWN;
    return reserve(estimate, wanted, true);
}

enum kw_room kw_estimate_decide(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                                const struct kw_finding *finding)
{
    LOCK(estimate->shard);
    struct kw_size others = {0};
    if (!finding->replaced)
        others = difference(unseen_by(estimate, &finding->mark), wanted->held);
    if (fits(sum(finding->after, others), wanted->limit))
        return reserve(estimate, wanted, finding->grows);
    if (!finding->precise)
        return KW_ROOM_TIGHT;
    /* An update becomes an addition if its name is removed meanwhile. That is harmless unless
     * another write can take the room that the removal made. */
    if (!finding->grows &&
        (estimate->growths == finding->mark.settled_growths || finding->replaced ||
         finding->last_try || !fits(finding->after, wanted->limit)))
        return reserve(estimate, wanted, false);
    if (!fits(finding->after, wanted->limit) || finding->last_try)
        return end_turn(estimate, wanted, KW_ROOM_NONE);
    if (!is_anothers_turn(estimate, wanted)) {
        estimate->turn = wanted->client;
        estimate->turn_ends_ms = wanted->now_ms + TURN_MS;
    }
    return KW_ROOM_WAIT;
}

bool kw_estimate_update(struct kw_estimate *estimate, const struct kw_room_request *wanted,
                        const struct kw_mark *mark)
{
    LOCK(estimate->shard);
    bool holds = estimate->growths == mark->settled_growths && epoch_of(estimate) == mark->epoch &&
                 within(mark->time_ms, wanted->now_ms, KW_ESTIMATE_READ_LEASE_MS) &&
                 !is_anothers_turn(estimate, wanted);
    return holds && reserve(estimate, wanted, false) == KW_ROOM_RESERVED;
}

void kw_estimate_settle(struct kw_estimate *estimate, struct kw_reserved reserved,
                        struct kw_size used)
{
    LOCK(estimate->shard);
    estimate->reserved = difference(estimate->reserved, difference(reserved.size, used));
    estimate->settled_growths += reserved.size.length && !reserved.update;
    estimate->settled = sum(estimate->settled, used);
}
