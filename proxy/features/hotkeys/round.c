#include "proxy/features/hotkeys/round.h"

#include "protocol/write.h"
#include "proxy/conn/clients/window.h"
#include "proxy/features/hotkeys/relief.h"
#include "proxy/features/hotkeys/stage.h"

enum {
    AMPLE_READS = 256, /* a round with this many different ones goes at once, so that sources work
                          side by side */
    MOST_READS = 4096,
    UNBOUNDED_REPLY_BYTES = KW_ROUND_PROMISED_BYTES / 32,
    NUMBER_BYTES = 64,
    DENIED_MS = 1000,
    /* A node's work, in reads: */
    WAKING_WORK = 12,
    FENCE_WORK = 3,
    MOST_WORK_OWED = 4 * MOST_READS
};

struct read {
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_answer *answer;
    uint32_t grant; /* as a bit, or 0 if it is for the key itself */
};

struct kw_round {
    struct kw_standin *standin;
    struct kw_hot_source
        *source; /* NULL for a cache, and when it is the turn of the key's own node */
    bool resp3, sent, upkeep;
    struct read *reads;
    uint32_t count, capacity;

    struct kw_answers answers; /* asked of the source */
    struct kw_buf request;
    uint32_t unconfirmed; /* the grants that need the fence, as bits */
    uint32_t awaited;
    bool failed;
    uint64_t fence_us;
    struct kw_waiter fenced, fetched;
};

static void send_open_rounds(struct kw_task *task);

static void schedule(struct kw_standin *standin)
{
    bool busy = standin->rounds_out >= KW_MAX(standin->source_count, 1);
    if (!standin->relief || busy || !(standin->open[0] || standin->open[1]))
        return;
    uint64_t due_us = standin->sent_us + standin->gap_us, now_us = kw_clock_us();
    standin->send.run = send_open_rounds;
    if (due_us > now_us && !standin->worker->stopping)
        kw_task_after(standin->worker, &standin->send, due_us - now_us);
    else
        kw_task_defer(standin->worker, &standin->send);
}

static void deliver(struct kw_round *round, const struct read *read)
{
    struct kw_standin *standin = round->standin;
    struct kw_hot_client *state = read->client->hot;
    if (!round->failed && read->grant && !(read->grant & round->unconfirmed) &&
        read->answer->reply.ptr && state->round) {
        standin->worker->metrics[standin->kind->served]++;
        kw_waiter_done(read->to, read->answer->reply);
    } else {
        state->round = NULL;
        KW_METRIC(standin->worker, fallback_reads) += read->grant != 0;
        kw_standin_miss(standin, read->client, read->answer->call, read->to);
    }
}

static void finish(struct kw_round *round)
{
    for (uint32_t i = 0; i < round->count; i++)
        deliver(round, &round->reads[i]);
    for (uint32_t i = 0; i < round->count; i++) {
        round->reads[i].client->hot->round = NULL;
        kw_answer_unref(round->reads[i].answer);
    }
    struct kw_standin *standin = round->standin;
    standin->rounds_out -= round->sent && !round->upkeep;
    schedule(standin);
    kw_answers_clear(&round->answers);
    kw_buf_free(&round->request);
    free(round->reads);
    free(round);
    kw_standin_unref(standin);
}

static void arrive(struct kw_round *round)
{
    if (!--round->awaited)
        finish(round);
}

static void read_grants(struct kw_round *round, struct kw_str replies)
{
    struct kw_standin *standin = round->standin;
    for (uint32_t i = 0; i < standin->grant_count; i++) {
        if (!(round->unconfirmed >> i & 1))
            continue;
        struct kw_grant *grant = &standin->grants[i];
        if (kw_str_equal(kw_value_next(&replies).raw, KW_REPLY_OK)) {
            round->unconfirmed &= ~(1U << i);
            grant->confirmed_us = round->fence_us;
        } else {
            grant->confirmed_us = 0;
            grant->denied_until_ms = kw_now_ms(standin->worker) + DENIED_MS;
        }
    }
}

static void on_fenced(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_round *round = KW_CONTAINER(waiter, struct kw_round, fenced);
    if (kw_standin_fenced(round->standin, &replies, round->fence_us))
        read_grants(round, replies);
    else
        round->failed = true;
    arrive(round);
}

static void send_fence(struct kw_round *round)
{
    struct kw_standin *standin = round->standin;
    round->failed |= !standin->relief || !kw_standin_is_home(standin);
    if (round->failed || !(round->unconfirmed || round->upkeep))
        return;
    KW_SCOPED_BUF(commands);
    uint32_t count = kw_fence_write(&commands, &standin->watch) + round->upkeep;
    for (uint32_t i = 0; i < standin->grant_count; i++) {
        if (round->unconfirmed >> i & 1) {
            kw_buf_add(&commands, kw_buf_str(&standin->grants[i].check));
            count++;
        }
    }
    if (round->upkeep)
        KW_WRITE_COMMAND(&commands, KW_STR("toucH"), standin->watch.key);
    round->failed = commands.failed;
    if (round->failed)
        return;
    KW_METRIC(standin->worker, fences)++;
    standin->home_work += WAKING_WORK + FENCE_WORK;
    round->fence_us = kw_clock_us();
    round->awaited++;
    kw_link_send(standin->link, NULL, kw_buf_str(&commands), count, &round->fenced);
}

/* Copies beside their key can be swapped away with it and back, which only a later fence shows. */
static bool fence_comes_last(const struct kw_standin *standin)
{
    return standin->step == KW_STEP_COPIES && !standin->watch.clustered;
}

static void on_fetched(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_round *round = KW_CONTAINER(waiter, struct kw_round, fetched);
    struct kw_standin *standin = round->standin;
    standin->reply_bytes /= 2;
    for (struct kw_answer *answer = round->answers.table; answer; answer = answer->hh.next) {
        struct kw_value reply = kw_value_next(&replies);
        standin->reply_bytes = KW_MAX(standin->reply_bytes, reply.raw.len);
        /* A value in a stored form is opened only on its way from the key itself. */
        if (reply.type && !kw_reply_is_error(reply.raw) &&
            !kw_str_starts(reply.text, KW_STR(KW_STRING_MARK)))
            kw_answers_fill(&round->answers, answer, reply.raw);
    }
    if (!kw_witness_held(replies, standin->step == KW_STEP_REPLICAS)) {
        round->failed = true;
        kw_source_bench(standin, round->source);
    }
    if (fence_comes_last(standin))
        send_fence(round);
    arrive(round);
}

static void send_to_source(struct kw_round *round)
{
    struct kw_hot_source *source = round->source;
    struct kw_link *link = source->links[round->resp3];
    uint32_t count = HASH_COUNT(round->answers.table);
    source->work += WAKING_WORK + count;
    count += kw_witness_write(&round->request, kw_buf_str(&source->name),
                              round->standin->step == KW_STEP_REPLICAS);
    round->failed |= !link || round->request.failed;
    if (round->failed)
        return;
    round->awaited++;
    kw_link_send(link, NULL, kw_buf_str(&round->request), count, &round->fetched);
}

static void send_round(struct kw_round *round)
{
    struct kw_standin *standin = round->standin;
    standin->open[round->resp3] = NULL;
    standin->rounds_out++;
    standin->sends++;
    standin->sent_us = kw_clock_us();
    round->sent = true;
    if (round->source)
        send_to_source(round);
    else
        standin->home_work += WAKING_WORK + round->count;
    if (!round->source || !fence_comes_last(standin))
        send_fence(round);
    arrive(round);
}

static void send_open_rounds(struct kw_task *task)
{
    struct kw_standin *standin = kw_standin_ref(KW_CONTAINER(task, struct kw_standin, send));
    for (size_t i = 0; i < KW_COUNT(standin->open); i++)
        if (standin->open[i])
            send_round(standin->open[i]);
    kw_standin_unref(standin);
}

void kw_rounds_abandon(struct kw_standin *standin)
{
    kw_task_cancel(&standin->send);
    for (size_t i = 0; i < KW_COUNT(standin->open); i++) {
        struct kw_round *round = standin->open[i];
        standin->open[i] = NULL;
        if (round) {
            round->failed = true;
            finish(round);
        }
    }
}

static struct kw_round *round_new(struct kw_standin *standin)
{
    struct kw_round *round = malloc(sizeof *round);
    if (round)
        *round = (struct kw_round){.standin = kw_standin_ref(standin),
                                   .awaited = 1, /* until all is sent */
                                   .fenced = {on_fenced},
                                   .fetched = {on_fetched}};
    return round;
}

void kw_round_send_upkeep(struct kw_standin *standin)
{
    struct kw_round *round = round_new(standin);
    if (!round)
        return;
    round->upkeep = true;
    send_fence(round);
    arrive(round);
}

/* A source that was out for a while does not get all the work until it has caught up. */
static struct kw_hot_source *idlest_source(struct kw_standin *standin, bool resp3)
{
    struct kw_hot_source *end = standin->sources + standin->source_count, *idlest = NULL;
    uint64_t most = 0;
    for (struct kw_hot_source *source = standin->sources; source < end; source++) {
        most = KW_MAX(most, source->work);
        if (source->links[resp3] && (!idlest || source->work < idlest->work))
            idlest = source;
    }
    if (idlest && idlest->work + MOST_WORK_OWED < most)
        idlest->work = most - MOST_WORK_OWED;
    return idlest;
}

static struct kw_round *open_round(struct kw_standin *standin, bool resp3)
{
    if (standin->open[resp3] && HASH_COUNT(standin->open[resp3]->answers.table) >= AMPLE_READS)
        send_round(standin->open[resp3]);
    if (standin->open[resp3] || !standin->relief)
        return standin->open[resp3];
    struct kw_hot_source *source = idlest_source(standin, resp3);
    struct kw_round *round = source || standin->step == KW_STEP_CACHE ? round_new(standin) : NULL;
    if (!round)
        return NULL;
    bool homes_turn = source && standin->step == KW_STEP_COPIES && standin->watch.clustered &&
                      standin->home_work < source->work;
    round->source = homes_turn ? NULL : source;
    round->resp3 = resp3;
    return standin->open[resp3] = round;
}

static struct kw_round *enter_round(struct kw_standin *standin, bool resp3)
{
    struct kw_round *round = open_round(standin, resp3);
    if (!round)
        return NULL;
    uint32_t gap_us = 0;
    if (standin->relief->usage.readers >= KW_CROWD)
        gap_us = kw_gather_join(&standin->gather, standin->sends + 1, kw_now_ms(standin->worker));
    if (!standin->send.queue || gap_us != standin->gap_us) {
        standin->gap_us = gap_us;
        schedule(standin);
    }
    return round;
}

/* Takes over the reference to the answer. */
static void join(struct kw_round *round, struct kw_client *client, struct kw_answer *answer,
                 uint32_t grant, struct kw_waiter *to)
{
    if (answer && round->count == round->capacity) {
        uint32_t capacity = KW_MAX(2 * round->capacity, 32);
        struct read *reads = realloc(round->reads, capacity * sizeof *reads);
        round->reads = reads ? reads : round->reads;
        round->capacity = reads ? capacity : round->capacity;
    }
    if (answer && round->count < round->capacity) {
        round->reads[round->count++] =
            (struct read){client, kw_client_reply_slot(client, to), answer, grant};
        client->hot->round = round;
        return;
    }
    if (answer)
        kw_answer_unref(answer);
    kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
}

void kw_round_follow(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    join(client->hot->round, client, kw_answer_new(call), 0, to);
}

bool kw_round_admits(const struct kw_round *round, const struct kw_call *call)
{
    return !round->sent && round->count < MOST_READS && call->command->flags & KW_REPEATABLE &&
           kw_call_arity_ok(call) && kw_str_equal(call->argv[1], round->standin->watch.key);
}

static struct kw_answer *ask_source(struct kw_round *round, const struct kw_call *call)
{
    struct kw_answer *answer = kw_answers_find(&round->answers, call);
    if (answer || !(answer = kw_answers_add(&round->answers, call)))
        return answer;
    kw_write_array(&round->request, call->argc);
    for (uint32_t i = 0; i < call->argc; i++)
        kw_write_bulk(&round->request, i == 1 ? kw_buf_str(&round->source->name) : call->argv[i]);
    return answer;
}

static struct kw_grant *grant_for(struct kw_standin *standin, const struct kw_client *client,
                                  const struct kw_command *command)
{
    struct kw_grant *grant = standin->grants, *end = grant + standin->grant_count;
    while (grant < end && (grant->pool_id != client->pool->id || grant->command != command))
        grant++;
    if (grant == end) {
        if (standin->grant_count == KW_MOST_GRANTS)
            return NULL;
        standin->grant_count++;
        *grant = (struct kw_grant){.pool_id = client->pool->id, .command = command};
        kw_right_write(&grant->check, kw_client_user(client), command, standin->watch.key);
    }
    return grant->check.failed || kw_now_ms(standin->worker) < grant->denied_until_ms ? NULL
                                                                                      : grant;
}

/* Whether all its earlier commands are answered. A stage that set `to` has taken a place for it. */
static bool is_caught_up(const struct kw_client *client, const struct kw_waiter *to)
{
    return client->pending == (to != NULL) && !client->order.in_flight &&
           !client->order.backlog.first;
}

/* Whether the last fence will do: it is recent enough, and was sent after the client's writes. */
static bool is_trusted(const struct kw_standin *standin, const struct kw_grant *grant,
                       struct kw_client *client, uint64_t staleness_ms, const struct kw_waiter *to)
{
    struct kw_hot_client *state = client->hot;
    uint64_t now_us = kw_clock_us(), generation = standin->worker->hot->generation;
    if (state->generation != generation) {
        if (is_caught_up(client, to))
            *state = (struct kw_hot_client){.generation = generation, .settled_us = now_us};
        return false;
    }
    return grant->confirmed_us > state->settled_us && now_us < standin->expires_us &&
           now_us < grant->confirmed_us + staleness_ms * 1000;
}

/* A source's replies come all at once, so a client gets few a round of those that could be large.
 */
static size_t expected_bytes(const struct kw_standin *standin, const struct kw_call *call)
{
    const struct kw_command *command = call->command;
    bool picks_elements =
        command->id == KW_CMD_HGET || command->id == KW_CMD_HMGET || command->id == KW_CMD_LINDEX;
    bool gives_numbers =
        (command->type == KW_TYPE_SET || command->type == KW_TYPE_ZSET) && !command->returns;
    if (command->flags & KW_SHORT_REPLY || gives_numbers)
        return call->argc * (size_t)NUMBER_BYTES;
    if (picks_elements && standin->step == KW_STEP_COPIES)
        return (call->argc - 2) * (standin->copies.walk.largest + NUMBER_BYTES);
    return KW_MAX(standin->reply_bytes, UNBOUNDED_REPLY_BYTES);
}

static bool take(struct kw_standin *standin, struct kw_client *client, const struct kw_call *call,
                 struct kw_answer *cached, uint32_t grant, bool trusted, struct kw_waiter *to)
{
    struct kw_round *round = client->hot->round;
    if (!round && is_caught_up(client, to))
        round = enter_round(standin, kw_client_resp(client) == 3);
    if (!round || round->standin != standin || round->sent)
        return false;
    if (!cached && !round->source) {
        join(round, client, kw_answer_new(call), 0, to);
        return true;
    }
    struct kw_answer *answer = cached ? cached : ask_source(round, call);
    kw_client_charge_reply(client, cached ? cached->reply.len : expected_bytes(standin, call));
    join(round, client, answer ? kw_answer_ref(answer) : NULL, grant, to);
    round->unconfirmed |= trusted ? 0 : grant;
    return true;
}

bool kw_round_offer(struct kw_standin *standin, struct kw_client *client,
                    const struct kw_call *call, uint64_t staleness_ms, struct kw_waiter *to)
{
    struct kw_answer *cached = NULL;
    if (standin->step == KW_STEP_CACHE) {
        cached = kw_answers_find(&standin->cache.answers[kw_client_resp(client) == 3], call);
        if (!cached || !cached->reply.ptr)
            return false;
        cached->used = true;
        standin->cache.hits++;
    } else if (!standin->source_count || !kw_passes_below(KW_STAGE_HOTKEYS, client, call)) {
        return false;
    }
    struct kw_grant *grant = grant_for(standin, client, call->command);
    if (!grant || (!client->hot && !(client->hot = calloc(1, sizeof *client->hot))))
        return false;
    bool trusted = staleness_ms && is_trusted(standin, grant, client, staleness_ms, to);
    if (trusted && cached && !client->hot->round) {
        KW_METRIC(standin->worker, cached_reads)++;
        kw_client_charge_reply(client, cached->reply.len);
        kw_client_answer(client, to, cached->reply);
        return true;
    }
    /* Sending a full round may end the stand-in. */
    kw_standin_ref(standin);
    bool taken = take(standin, client, call, cached, 1U << (grant - standin->grants), trusted, to);
    kw_standin_unref(standin);
    return taken;
}
