#include "proxy/features/hotkeys/relief.h"

#include "proxy/conn/clients/window.h"
#include "proxy/conn/links/inflight.h"
#include "proxy/features/hotkeys/round.h"
#include "proxy/pipeline/request.h"

#include <stdio.h>
#include <utlist.h>

enum {
    RULE_MEMORY_MS = 1000,
    DOUBTS_BEFORE_CHANGE = 1000 / KW_HEAT_TICK_MS
};

/* Such a read cannot be answered with an earlier one, and is cheapest left in its pipeline. */
static bool follows_other_command(struct kw_client *client)
{
    struct kw_hot *hot = client->worker->hot;
    uint64_t previous = hot->last_read;
    hot->last_read = KW_METRIC(client->worker, commands);
    return client->order.in_flight && hot->last_read > previous + 1;
}

/* Keys that share a link gather together. */
static void gather_on_link(struct kw_relief *relief, struct kw_client *client)
{
    struct kw_worker *worker = relief->worker;
    struct kw_link *link = kw_route_link(client, kw_backend_slot(worker, relief->subject.name));
    if (!link)
        return;
    struct kw_gather *gather =
        &worker->hot->gathers[(client->pool->id * 17 + link->node->index) % KW_GATHERS];
    relief->gap_us = kw_gather_join(gather, link->batch, kw_now_ms(worker));
    if (relief->gap_us < link->gap_us)
        kw_link_schedule(link);
}

void kw_read_shared(struct kw_relief *paced, struct kw_client *client, const struct kw_call *call,
                    struct kw_waiter *to)
{
    if (!kw_passes_below(KW_STAGE_HOTKEYS, client, call) || follows_other_command(client)) {
        kw_send_below(KW_STAGE_HOTKEYS, client, call, to);
        return;
    }
    bool waits = paced && paced->usage.readers >= KW_CROWD;
    if (waits && !client->order.in_flight)
        gather_on_link(paced, client);
    kw_route_shared(client, call, call->argv[1], waits ? paced->gap_us : 0, to);
}

static const struct kw_rule *rule_of_reader(struct kw_relief *relief, struct kw_client *client)
{
    if (KW_LIKELY(relief->pool_rule && relief->pool_id == client->pool->id))
        return relief->pool_rule;
    const struct kw_rule *rule = kw_client_rule(client, relief->subject.name);
    uint64_t now_ms = kw_now_ms(relief->worker);
    /* The defaults have index 0, and come last. */
    if (rule->index - 1 <= relief->rule->index - 1 || now_ms > relief->ruled_ms + RULE_MEMORY_MS) {
        relief->rule = rule;
        relief->ruled_ms = now_ms;
    }
    relief->spoken[kw_client_resp(client) == 3] = true;
    relief->pool_id = client->pool->id;
    return relief->pool_rule = rule;
}

/* Clients pair these two replies by position. A hash table's order differs from copy to copy, and
 * changes in silence as Redis rehashes. */
static bool needs_the_keys_own_order(const struct kw_call *call)
{
    return call->command->id == KW_CMD_HKEYS || call->command->id == KW_CMD_HVALS;
}

void kw_relief_read(struct kw_relief *relief, struct kw_client *client, const struct kw_call *call,
                    struct kw_waiter *to)
{
    const struct kw_rule *rule = rule_of_reader(relief, client);
    kw_usage_read(&relief->usage, client->id, call->raw);
    relief->usage.rewritten += !kw_passes_below(KW_STAGE_HOTKEYS, client, call);
    struct kw_standin *standin = needs_the_keys_own_order(call) ? NULL : relief->standin;
    if (standin && rule->hot_action == relief->rule->hot_action &&
        kw_round_offer(standin, client, call, rule->max_staleness, to))
        return;
    kw_client_charge_reply(client, relief->usage.reply_bytes);
    if (client->hot && client->hot->round)
        kw_round_follow(client, call, to);
    else if (rule->hot_action == KW_HOT_REPORT)
        kw_send_below(KW_STAGE_HOTKEYS, client, call, to);
    else if (standin && relief->standin) /* the offer may have ended it */
        kw_standin_miss(relief->standin, client, call, to);
    else
        kw_read_shared(relief, client, call, to);
}

static void find_rule(struct kw_relief *relief, const char *login)
{
    relief->rule = kw_policy_match(relief->worker->config->policy, relief->subject.name,
                                   relief->subject.db, kw_str_of(login));
    relief->pool_rule = NULL;
    relief->ruled_ms = 0;
}

static struct kw_relief *relief_new(struct kw_hot *hot, const struct kw_heat *heat)
{
    struct kw_relief *relief = kw_subject_clone(&heat->subject, sizeof *relief);
    if (!relief)
        return NULL;
    relief->worker = hot->worker;
    relief->usage.ticked_ms = relief->usage.sampled_ms = kw_now_ms(hot->worker);
    find_rule(relief, kw_sources_top_client(&heat->sources)->login);
    /* So that a crowd is gathered from the first tick on. */
    for (uint32_t i = 0; i < heat->sources.clients.used; i++)
        kw_usage_reader(&relief->usage, heat->sources.clients.ids[i]);
    DL_APPEND(hot->reliefs, relief);
    hot->generation++;
    return relief;
}

static void relief_free(struct kw_hot *hot, struct kw_relief *relief)
{
    if (relief->standin)
        kw_standin_end(relief->standin);
    kw_lines_close(relief);
    DL_DELETE(hot->reliefs, relief);
    free(relief);
}

static struct kw_relief_plan make_plan(const struct kw_relief *relief)
{
    const struct kw_worker *worker = relief->worker;
    struct kw_situation situation = {
        .rule = relief->rule,
        .usage = &relief->usage,
        .setbacks = &relief->setbacks,
        .current = relief->standin ? relief->standin->step : KW_STEP_SHARED,
        .write_qps = relief->write_qps,
        .share = relief->share,
        .split = relief->split || relief->usage.split,
        .other_primaries = kw_backend_next_primary(worker, kw_backend_next_primary(worker, NULL)),
        .now_ms = kw_now_ms(worker),
    };
    if (relief->subject.truncated)
        return (struct kw_relief_plan){KW_STEP_REPORT, "the key's name is too long", true};
    struct kw_relief_plan plan = kw_relief_plan_for(&situation);
    if (plan.step > KW_STEP_SHARED && !relief->standin && worker->hot->standins == KW_MOST_STANDINS)
        return (struct kw_relief_plan){KW_STEP_SHARED, "too many other keys have a stand-in", true};
    return plan;
}

static void write_note(struct kw_relief *relief, struct kw_relief_plan plan)
{
    struct kw_heat_note *note = &relief->note;
    const struct kw_standin *standin = relief->standin;
    if (standin && standin->step != plan.step && note->step == standin->step)
        return;
    if (plan.step > KW_STEP_SHARED && !(standin && kw_standin_serves(standin))) {
        note->step = KW_STEP_SHARED;
        snprintf(note->reason, sizeof note->reason, "getting the %s ready",
                 kw_step_names[plan.step]);
    } else {
        note->step = plan.step;
        snprintf(note->reason, sizeof note->reason, "%s", plan.reason);
    }
    snprintf(note->rule, sizeof note->rule, "%s", relief->rule->name);
    snprintf(note->owner, sizeof note->owner, "%s", relief->rule->owner ? relief->rule->owner : "");
}

/* The worker that sees most of a key's traffic speaks for it. */
static void post_note(const struct kw_relief *relief, struct kw_heat *heat, uint64_t now_ms)
{
    struct kw_heat_note *posted = &heat->note;
    if (posted->author != relief && relief->pace < 2 * posted->pace &&
        now_ms < posted->written_ms + 3 * KW_HEAT_TICK_MS)
        return;
    *posted = relief->note;
    posted->author = relief;
    posted->pace = relief->pace;
    posted->written_ms = now_ms;
}

void kw_reliefs_meet_board(struct kw_hot *hot)
{
    for (uint32_t i = 1; i <= hot->meter.tracked; i++) {
        struct kw_tracked *key = hot->meter.tallies[i].key;
        struct kw_heat *heat =
            key->hot ? kw_hot_table_find(hot->shared->board, key->subject.id) : NULL;
        if (!heat) {
            key->relief = NULL;
            continue;
        }
        key->reply_wanted |= !key->relief;
        if (!key->relief && !(key->relief = relief_new(hot, heat)))
            continue;
        struct kw_relief *relief = key->relief;
        relief->write_qps = heat->write_qps;
        relief->share = heat->share;
        relief->pace = key->pace;
        write_note(relief, make_plan(relief));
        post_note(relief, heat, kw_now_ms(hot->worker));
    }
}

static void steer(struct kw_relief *relief)
{
    struct kw_worker *worker = relief->worker;
    kw_usage_tick(&relief->usage, KW_METRIC(worker, connected_clients), kw_now_ms(worker));
    relief->pool_rule = NULL; /* so that the next reader confirms the plan's rule */
    kw_lines_tick(relief);
    if (relief->standin)
        kw_standin_tick(relief->standin);
    struct kw_relief_plan plan = make_plan(relief);
    relief->doubts = relief->standin && relief->standin->step != plan.step ? relief->doubts + 1 : 0;
    if (relief->doubts > (plan.forced ? 0 : DOUBTS_BEFORE_CHANGE))
        kw_standin_end(relief->standin);
    if (!relief->standin && plan.step > KW_STEP_SHARED && relief->pace > 0 &&
        worker->backend->greeted)
        kw_standin_start(relief, plan.step);
}

void kw_reliefs_tick(struct kw_hot *hot)
{
    struct kw_relief *relief, *next;
    DL_FOREACH_SAFE (hot->reliefs, relief, next) {
        const struct kw_tracked *key = kw_meter_find(&hot->meter, relief->subject.id);
        if (key && key->relief == relief)
            steer(relief);
        else
            relief_free(hot, relief);
    }
}

void kw_reliefs_reconfigure(struct kw_hot *hot)
{
    struct kw_relief *relief;
    DL_FOREACH (hot->reliefs, relief) {
        find_rule(relief, "");
        /* Perhaps the operator has just mended what was in the way. */
        relief->setbacks = (struct kw_setbacks){0};
    }
}

void kw_reliefs_stop(struct kw_hot *hot)
{
    struct kw_relief *relief, *next;
    DL_FOREACH_SAFE (hot->reliefs, relief, next)
        relief_free(hot, relief);
}
