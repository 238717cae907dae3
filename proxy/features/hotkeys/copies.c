/* An offload made of copies of the key. One worker claims, makes and renews them. Another may read
 * them once the owner has shown that they matched the key after that worker began to watch it. */
#include "policy/heat/copy.h"
#include "protocol/write.h"
#include "proxy/features/hotkeys/hot_key.h"
#include "proxy/pipeline/query.h"

enum {
    RENEW_EVERY_MS = KW_COPY_LEASE_MS / 5,
    AFTER_LOST_COPY_MS = 1000
};

/* One on each other primary, from the next one on, so that hot keys share out the nodes. */
static void choose_slots(const struct kw_offload *offload, struct kw_copy_claim *claim)
{
    uint32_t wanted = KW_MIN(offload->hot_key->rule->hot_copies, KW_MOST_SOURCES);
    const struct kw_node *primary = offload->link->node, *node = primary;
    while (claim->count < wanted && !offload->watch.clustered)
        claim->slots[claim->count++] = KW_NO_SLOT;
    for (uint32_t steps = offload->worker->backend->node_count; steps && claim->count < wanted;
         steps--) {
        node = kw_backend_next_primary(offload->worker, node);
        if (node == primary)
            break;
        if (node && !node->down)
            claim->slots[claim->count++] = node->first_slot;
    }
}

/* Under the lock. */
static struct kw_copy_claim *find_claim(struct kw_hot_shared *shared, uint64_t id)
{
    struct kw_copy_claim *unused = NULL;
    for (struct kw_copy_claim *claim = shared->claims; claim < shared->claims + KW_MOST_OFFLOADS;
         claim++) {
        if (claim->generation && claim->id == id)
            return claim;
        unused = claim->generation ? unused : claim;
    }
    return unused;
}

/* Returns the key's claim, having made one if `generation` is set and there is none. */
static struct kw_copy_claim sync_claim(struct kw_offload *offload, uint64_t generation)
{
    struct kw_hot_shared *shared = offload->worker->hot->shared;
    const struct kw_copies *copies = &offload->copies;
    uint64_t id = offload->hot_key->info.id;
    uv_mutex_lock(&shared->lock);
    struct kw_copy_claim *claim = find_claim(shared, id), seen = {0};
    if (claim && !claim->generation && generation) {
        *claim = (struct kw_copy_claim){.id = id, .generation = generation};
        choose_slots(offload, claim);
    }
    if (claim && copies->owned && copies->made_us && offload->fenced_us > copies->made_us) {
        claim->current_us = offload->fenced_us;
        claim->largest = copies->walk.largest;
    }
    if (claim)
        seen = *claim;
    uv_mutex_unlock(&shared->lock);
    return seen;
}

/* False if memory has run out. */
static bool name_copies(struct kw_offload *offload, const struct kw_copy_claim *claim)
{
    offload->copies.generation = claim->generation;
    offload->copies.count = claim->count;
    offload->copies.walk.largest = claim->largest;
    for (uint32_t i = 0; i < claim->count; i++) {
        struct kw_buf *name = &offload->sources[i].name;
        kw_copy_name(name, offload->watch.key, claim->generation, i, claim->slots[i]);
        if (name->failed)
            return false;
    }
    return true;
}

static void acquire(struct kw_offload *offload)
{
    uint64_t generation = 0;
    if (uv_random(NULL, NULL, &generation, sizeof generation, 0, NULL))
        return;
    struct kw_copy_claim claim = sync_claim(offload, generation);
    if (!claim.generation)
        return kw_offload_give_up(offload, AFTER_LOST_COPY_MS, "too many other keys have copies");
    offload->copies.owned = claim.generation == generation;
    if (!offload->copies.owned && claim.current_us <= offload->watched_us)
        return;
    if (offload->copies.owned)
        KW_METRIC(offload->worker, copies) += claim.count;
    if (!name_copies(offload, &claim) || !claim.count)
        kw_offload_give_up(offload, AFTER_LOST_COPY_MS, "there is no other primary for a copy");
    else if (offload->copies.owned)
        kw_copier_start(offload);
    else
        offload->source_count = claim.count;
}

static void on_renewed(struct kw_offload *offload, struct kw_str replies)
{
    struct kw_value renewed = kw_value_next(&replies), memory = kw_value_next(&replies);
    if (renewed.type != ':' || !renewed.number)
        kw_offload_fail(offload, AFTER_LOST_COPY_MS, "a copy was lost", renewed.raw);
    else if (memory.type && !kw_copy_fits(memory.text, 0))
        kw_offload_fail(offload, AFTER_LOST_COPY_MS, KW_NO_ROOM_FOR_COPIES, memory.raw);
}

static void renew(struct kw_offload *offload)
{
    struct kw_copies *copies = &offload->copies;
    uint64_t now_ms = kw_now_ms(offload->worker);
    if (now_ms < KW_MAX(copies->renewed_ms, copies->made_us / 1000) + RENEW_EVERY_MS)
        return;
    copies->renewed_ms = now_ms;
    for (uint32_t i = 0; i < offload->source_count; i++) {
        KW_SCOPED_BUF(command);
        kw_copy_renew_write(&command, kw_buf_str(&offload->sources[i].name));
        /* Copies give way before the node runs short. */
        bool new_node = !i || offload->watch.clustered;
        if (new_node)
            KW_WRITE_COMMAND(&command, KW_STR("infO"), KW_STR("memory"));
        kw_offload_ask(offload, &offload->sources[i], &command, 1 + new_node, on_renewed);
    }
}

static void tick(struct kw_offload *offload)
{
    if (!offload->copies.generation)
        acquire(offload);
    else if (sync_claim(offload, 0).generation != offload->copies.generation)
        kw_offload_end(offload);
    else if (offload->copies.owned)
        renew(offload);
}

static void end(struct kw_offload *offload)
{
    struct kw_worker *worker = offload->worker;
    const struct kw_copies *copies = &offload->copies;
    if (!copies->owned)
        return;
    uv_mutex_lock(&worker->hot->shared->lock);
    *find_claim(worker->hot->shared, offload->hot_key->info.id) = (struct kw_copy_claim){0};
    uv_mutex_unlock(&worker->hot->shared->lock);
    KW_METRIC(worker, copies) -= copies->count;
    for (uint32_t i = 0; copies->stored && !worker->stopping && i < copies->count; i++) {
        struct kw_str name = kw_buf_str(&offload->sources[i].name);
        KW_SCOPED_BUF(command);
        KW_WRITE_COMMAND(&command, KW_STR("UNLINK"), name);
        kw_ask(kw_pool_of_proxy(worker, offload->hot_key->info.db, 3), name, &command, 1,
               &kw_ignore);
    }
}

const struct kw_offload_kind kw_copies_kind = {tick, end, KW_METRIC_copy_reads};
