#include "proxy/features/hotkeys/hot_key.h"

#include "proxy/conn/clients/window.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/features/hotkeys/batch.h"

#include <stdio.h>
#include <utlist.h>

enum {
    RULE_MEMORY_MS = 1000,
    TICKS_BEFORE_CHANGE = 1000 / KW_HEAT_TICK_MS
};

/* Such a read cannot be answered with an earlier one, and is cheapest left in its pipeline. */
static bool follows_other_command(struct kw_client *client)
{
    struct kw_hot *hot = client->worker->hot;
    uint64_t previous = hot->last_read;
    hot->last_read = KW_METRIC(client->worker, commands);
    return client->order.in_flight && hot->last_read > previous + 1;
}

/* Readers of all hot keys on one link count towards the same batch. */
static void delay_link(struct kw_hot_key *hot_key, struct kw_client *client)
{
    struct kw_worker *worker = hot_key->worker;
    struct kw_link *link = kw_route_link(client, kw_backend_slot(worker, hot_key->info.name));
    if (!link)
        return;
    struct kw_batch_delay *delay =
        &worker->hot->delays[(client->pool->id * 17 + link->node->index) % KW_BATCH_DELAYS];
    hot_key->gap_us = kw_batch_delay_join(delay, link->batch, kw_now_ms(worker));
    if (hot_key->gap_us < link->gap_us)
        kw_link_schedule(link);
}

enum kw_verdict kw_read_shared(struct kw_hot_key *hot_key, struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    if (follows_other_command(client))
        return KW_NEXT;
    bool waits = hot_key && hot_key->usage.readers >= KW_MANY_READERS;
    if (waits && !client->order.in_flight)
        delay_link(hot_key, client);
    kw_route_shared(client, call, call->argv[1], waits ? hot_key->gap_us : 0,
                    kw_request_take(request));
    return KW_TAKEN;
}

static const struct kw_rule *rule_of_reader(struct kw_hot_key *hot_key, struct kw_client *client)
{
    if (KW_LIKELY(hot_key->pool_rule && hot_key->pool_id == client->pool->id))
        return hot_key->pool_rule;
    const struct kw_rule *rule = kw_client_rule(client, hot_key->info.name);
    uint64_t now_ms = kw_now_ms(hot_key->worker);
    /* The defaults have index 0, and come last. */
    if (rule->index - 1 <= hot_key->rule->index - 1 ||
        now_ms > hot_key->ruled_ms + RULE_MEMORY_MS) {
        hot_key->rule = rule;
        hot_key->ruled_ms = now_ms;
    }
    hot_key->read_in[kw_client_resp(client) == 3] = true;
    hot_key->pool_id = client->pool->id;
    return hot_key->pool_rule = rule;
}

/* Clients pair these two replies by position. A hash table's order differs from copy to copy, and
 * changes in silence as Redis rehashes. */
static bool needs_the_keys_own_order(const struct kw_call *call)
{
    return call->command->id == KW_CMD_HKEYS || call->command->id == KW_CMD_HVALS;
}

enum kw_verdict kw_hot_key_read(struct kw_hot_key *hot_key, struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    const struct kw_rule *rule = rule_of_reader(hot_key, client);
    kw_usage_read(&hot_key->usage, client->id, call->raw);
    bool rewritten = !kw_passes_below(KW_STAGE_HOTKEYS, client, call);
    hot_key->usage.rewritten += rewritten;
    struct kw_offload *offload = needs_the_keys_own_order(call) ? NULL : hot_key->offload;
    if (offload && rule->hot_action == hot_key->rule->hot_action &&
        kw_read_batch_offer(offload, request, rule->max_staleness))
        return KW_TAKEN;
    kw_client_charge_reply(client, hot_key->usage.reply_bytes);
    if (kw_client_in_batch(client))
        return kw_read_batch_follow(request);
    if (rule->hot_action == KW_HOT_REPORT)
        return KW_NEXT;
    if (offload && hot_key->offload) /* the offer may have ended it */
        return kw_offload_miss(offload, request);
    return rewritten ? KW_NEXT : kw_read_shared(hot_key, request);
}

static void find_rule(struct kw_hot_key *hot_key, const char *login)
{
    hot_key->rule = kw_policy_match(hot_key->worker->config->policy, hot_key->info.name,
                                    hot_key->info.db, kw_str_of(login));
    hot_key->pool_rule = NULL;
    hot_key->ruled_ms = 0;
}

static struct kw_hot_key *hot_key_new(struct kw_hot *hot, const struct kw_heat *heat)
{
    struct kw_hot_key *hot_key = kw_heat_info_clone(&heat->info, sizeof *hot_key);
    if (!hot_key)
        return NULL;
    hot_key->worker = hot->worker;
    hot_key->usage.ticked_ms = hot_key->usage.sampled_ms = kw_now_ms(hot->worker);
    find_rule(hot_key, kw_senders_top_client(&heat->senders)->login);
    /* So that its readers are batched from the first tick on. */
    for (uint32_t i = 0; i < heat->senders.clients.used; i++)
        kw_usage_reader(&hot_key->usage, heat->senders.clients.ids[i]);
    DL_APPEND(hot->hot_keys, hot_key);
    hot->generation++;
    return hot_key;
}

static void hot_key_free(struct kw_hot *hot, struct kw_hot_key *hot_key)
{
    if (hot_key->offload)
        kw_offload_end(hot_key->offload);
    kw_hot_links_close(hot_key);
    DL_DELETE(hot->hot_keys, hot_key);
    free(hot_key);
}

static struct kw_relief_plan make_plan(const struct kw_hot_key *hot_key)
{
    const struct kw_worker *worker = hot_key->worker;
    struct kw_plan_input input = {
        .rule = hot_key->rule,
        .usage = &hot_key->usage,
        .backoff = &hot_key->backoff,
        .current = hot_key->offload ? hot_key->offload->relief : KW_RELIEF_SHARED,
        .write_qps = hot_key->write_qps,
        .share = hot_key->share,
        .split = hot_key->split || hot_key->usage.split,
        .other_primaries = kw_backend_next_primary(worker, kw_backend_next_primary(worker, NULL)),
        .now_ms = kw_now_ms(worker),
    };
    if (hot_key->info.truncated)
        return (struct kw_relief_plan){KW_RELIEF_REPORT, "the key's name is too long", true};
    struct kw_relief_plan plan = kw_relief_plan_for(&input);
    if (plan.relief > KW_RELIEF_SHARED && !hot_key->offload &&
        worker->hot->offloads == KW_MOST_OFFLOADS)
        return (struct kw_relief_plan){KW_RELIEF_SHARED, "too many other keys are offloaded", true};
    return plan;
}

static void update_status(struct kw_hot_key *hot_key, struct kw_relief_plan plan)
{
    struct kw_relief_status *status = &hot_key->status;
    const struct kw_offload *offload = hot_key->offload;
    if (offload && offload->relief != plan.relief && status->relief == offload->relief)
        return;
    if (plan.relief > KW_RELIEF_SHARED && !(offload && kw_offload_serves(offload))) {
        status->relief = KW_RELIEF_SHARED;
        snprintf(status->reason, sizeof status->reason, "getting the %s ready",
                 kw_relief_names[plan.relief]);
    } else {
        status->relief = plan.relief;
        snprintf(status->reason, sizeof status->reason, "%s", plan.reason);
    }
    snprintf(status->rule, sizeof status->rule, "%s", hot_key->rule->name);
    snprintf(status->owner, sizeof status->owner, "%s",
             hot_key->rule->owner ? hot_key->rule->owner : "");
}

/* Reports show the status from the worker that sees most of the key's traffic. */
static void publish_status(const struct kw_hot_key *hot_key, struct kw_heat *heat, uint64_t now_ms)
{
    struct kw_relief_status *posted = &heat->status;
    if (posted->reporter != hot_key && hot_key->local_qps < 2 * posted->local_qps &&
        now_ms < posted->written_ms + 3 * KW_HEAT_TICK_MS)
        return;
    *posted = hot_key->status;
    posted->reporter = hot_key;
    posted->local_qps = hot_key->local_qps;
    posted->written_ms = now_ms;
}

void kw_hot_keys_sync(struct kw_hot *hot)
{
    for (uint32_t i = 1; i <= hot->meter.tracked; i++) {
        struct kw_tracked *key = hot->meter.tallies[i].key;
        struct kw_heat *heat =
            key->hot ? kw_hot_table_find(hot->shared->table, key->info.id) : NULL;
        if (!heat) {
            key->hot_key = NULL;
            continue;
        }
        key->reply_wanted |= !key->hot_key;
        if (!key->hot_key && !(key->hot_key = hot_key_new(hot, heat)))
            continue;
        struct kw_hot_key *hot_key = key->hot_key;
        hot_key->write_qps = heat->write_qps;
        hot_key->share = heat->share;
        hot_key->local_qps = key->local_qps;
        update_status(hot_key, make_plan(hot_key));
        publish_status(hot_key, heat, kw_now_ms(hot->worker));
    }
}

static void tick_key(struct kw_hot_key *hot_key)
{
    struct kw_worker *worker = hot_key->worker;
    kw_usage_tick(&hot_key->usage, KW_METRIC(worker, connected_clients), kw_now_ms(worker));
    hot_key->pool_rule = NULL; /* so that the next reader confirms the plan's rule */
    kw_hot_links_tick(hot_key);
    if (hot_key->offload)
        kw_offload_tick(hot_key->offload);
    struct kw_relief_plan plan = make_plan(hot_key);
    if (!hot_key->offload || hot_key->offload->relief == plan.relief)
        hot_key->ticks_off_plan = 0;
    else if (++hot_key->ticks_off_plan > (plan.forced ? 0 : TICKS_BEFORE_CHANGE))
        kw_offload_end(hot_key->offload);
    if (!hot_key->offload && plan.relief > KW_RELIEF_SHARED && hot_key->local_qps > 0 &&
        worker->backend->greeted)
        kw_offload_start(hot_key, plan.relief);
}

void kw_hot_keys_tick(struct kw_hot *hot)
{
    struct kw_hot_key *hot_key, *next;
    DL_FOREACH_SAFE (hot->hot_keys, hot_key, next) {
        const struct kw_tracked *key = kw_meter_find(&hot->meter, hot_key->info.id);
        if (key && key->hot_key == hot_key)
            tick_key(hot_key);
        else
            hot_key_free(hot, hot_key);
    }
}

void kw_hot_keys_reconfigure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    struct kw_hot_key *hot_key;
    DL_FOREACH (worker->hot->hot_keys, hot_key) {
        find_rule(hot_key, "");
        /* Perhaps the operator has just mended what was in the way. */
        hot_key->backoff = (struct kw_backoff){0};
    }
}

void kw_hot_keys_stop(struct kw_hot *hot)
{
    struct kw_hot_key *hot_key, *next;
    DL_FOREACH_SAFE (hot->hot_keys, hot_key, next)
        hot_key_free(hot, hot_key);
}
