/* Checks a write against an enforced limit on its key's size. It reserves room on the key's
 * estimate if it surely fits, and otherwise probes the key and forecasts the size after the write.
 */
#include "protocol/write.h"
#include "proxy/features/limits/checks.h"
#include "proxy/features/limits/records.h"
#include "proxy/shared/registry.h"

enum {
    /* Waiting for other clients' writes ends after about half a second: one of them may be sitting
     * in an open transaction. What they hold then counts as used. */
    FIRST_PAUSE_US = 250,
    LONGEST_PAUSE_US = 32000,
    MOST_WAITS = 22,
    LONGEST_REACH = 256, /* see struct kw_updates */
};

/* One look at the write in hand. */
struct attempt {
    struct kw_pending_check *pending;
    struct kw_client *client;
    const struct kw_call *call;
    struct kw_str key;
    const struct kw_rule *rule;
    struct kw_key_writes *writes;
    struct kw_str origin; /* what is measured: the key, or one that is renamed or copied to it */
    struct kw_room_request wanted;
    bool update; /* it was shown to be one in place */
};

bool kw_growth_needs_check(struct kw_client *client, const struct kw_call *call)
{
    if (!kw_command_grows(call->command) || !kw_call_arity_ok(call))
        return false;
    struct kw_size limit =
        kw_enforced_size(kw_client_rule(client, call->argv[1]), call->command->type);
    if (limit.length == KW_UNLIMITED && limit.bytes == KW_UNLIMITED)
        return false;
    if (kw_type_splits(call->command->type) &&
        kw_key_is_listed(client->worker, client->db, call->argv[1]))
        return false;
    struct kw_growth growth = kw_call_growth(call);
    return !growth.capped && (growth.most.length || growth.reach > limit.length);
}

static bool limits_bytes(const struct attempt *attempt)
{
    return attempt->wanted.limit.bytes != KW_UNLIMITED;
}

static bool is_inherited(const struct attempt *attempt)
{
    return !kw_str_equal(attempt->origin, attempt->key);
}

/* Writes the questions that the forecast still needs, and returns the number of commands. */
static uint32_t write_questions(struct attempt *attempt, struct kw_buf *out)
{
    struct kw_key_writes *writes = attempt->writes;
    struct kw_str key = attempt->origin;
    enum kw_key_type type = attempt->wanted.type;
    uint32_t count = writes->measured ? 0 : kw_size_ask(out, type, key, limits_bytes(attempt));
    if (!writes->precise)
        return count;
    struct kw_call queued;
    for (size_t i = writes->applied; kw_key_writes_call(writes, attempt->client, i, &queued); i++)
        count += kw_forecast_ask(type, key, &queued, out);
    return count + kw_forecast_ask(type, key, attempt->call, out);
}

static void refuse(struct attempt *attempt, struct kw_size before, struct kw_size after)
{
    struct kw_pending_check *pending = attempt->pending;
    struct kw_size limit = attempt->wanted.limit;
    /* It fits, but not beside what others hold. */
    if (after.length <= limit.length && after.bytes <= limit.bytes) {
        if (limit.length != KW_UNLIMITED)
            after.length = limit.length + 1;
        else
            after.bytes = limit.bytes + 1;
    }
    kw_judge_size(attempt->rule, attempt->wanted.type, after, 1, &pending->breach);
    if (!attempt->writes->forecast.replaced && !kw_key_writes_count(attempt->writes))
        kw_record_size_seen(pending->client, pending->client->db, attempt->key,
                            attempt->wanted.type, before, "probe");
}

/* Returns false if the key is beyond the limit's reach, which decides the pending check, or if the
 * forecast has started again. */
static bool catch_up(struct attempt *attempt, struct kw_str *answers)
{
    struct kw_pending_check *pending = attempt->pending;
    struct kw_key_writes *writes = attempt->writes;
    bool other_type = !writes->measured && kw_reply_has_code(*answers, "WRONGTYPE");
    writes->forecast.type = attempt->wanted.type;
    struct kw_size size;
    if (!writes->measured && kw_size_read(answers, limits_bytes(attempt), &size)) {
        if (!writes->disturbed)
            kw_estimate_measured(pending->estimate, &writes->mark, attempt->wanted.type, size,
                                 limits_bytes(attempt));
        writes->forecast.size = size;
    } else if (!writes->measured && !other_type) {
        kw_pending_check_give_up(pending);
        return false;
    }
    writes->measured = true;
    struct kw_call queued;
    for (const struct kw_queued_write *write;
         (write = kw_key_writes_call(writes, pending->client, writes->applied, &queued));
         writes->applied++) {
        bool empty = !writes->forecast.size.length && (!other_type || writes->forecast.replaced);
        if (!write->forks) {
            kw_forecast_apply(&writes->forecast, queued.argv[write->key_at], &queued,
                              writes->precise ? answers : NULL);
        } else if (empty && kw_key_writes_take_other_way(writes, write)) {
            attempt->origin = kw_key_writes_origin(writes, pending->client, attempt->key);
            return false;
        }
    }
    /* Redis will refuse the write itself, unless the key is a split one, which has no limit. */
    pending->decided = other_type && !writes->forecast.replaced;
    return !pending->decided;
}

static enum kw_room decide(struct attempt *attempt, struct kw_str *answers)
{
    struct kw_key_writes *writes = attempt->writes;
    struct kw_size before = writes->forecast.size;
    kw_forecast_apply(&writes->forecast, attempt->key, attempt->call,
                      writes->precise ? answers : NULL);
    writes->applied++;
    struct kw_finding finding = {.mark = writes->mark,
                                 .after = writes->forecast.size,
                                 .grows = writes->forecast.size.length > before.length,
                                 .precise = writes->precise,
                                 .replaced = writes->forecast.replaced || is_inherited(attempt),
                                 .last_try = attempt->pending->waits >= MOST_WAITS};
    enum kw_room room = kw_estimate_decide(attempt->pending->estimate, &attempt->wanted, &finding);
    attempt->update = !finding.grows;
    /* So many names need not be looked up one by one. */
    if (room == KW_ROOM_TIGHT &&
        kw_call_names_more_than(attempt->call, KW_MAX(before.length, attempt->wanted.limit.length)))
        room = KW_ROOM_NONE;
    if (room == KW_ROOM_NONE)
        refuse(attempt, before, finding.after);
    return room;
}

/* The client's input after the command in hand. */
static struct kw_str following(struct kw_client *client)
{
    struct kw_str rest = client->upcoming;
    struct kw_call call;
    return kw_limits_parse(client->worker, &rest, &call) ? rest : KW_STR("");
}

/* Takes the next command if it is like the one in hand, and sure to be checked for growth. */
static bool take_alike(const struct attempt *attempt, struct kw_str *rest, struct kw_call *call)
{
    struct kw_client *client = attempt->client;
    return kw_limits_parse(client->worker, rest, call) &&
           call->command->effect == KW_EFFECT_MEMBERS &&
           call->command->type == attempt->wanted.type &&
           call->raw.len <= client->worker->limits->least_size &&
           kw_growth_needs_check(client, call) && kw_str_equal(call->argv[1], attempt->key);
}

/* Adds questions about the commands that follow, and returns their number. */
static uint32_t ask_about_updates(const struct attempt *attempt, struct kw_buf *questions)
{
    struct kw_updates *updates = &attempt->client->limits->updates;
    struct kw_str rest = updates->reach ? following(attempt->client) : KW_STR("");
    struct kw_call next;
    uint32_t count = 0;
    for (updates->asked = 0; updates->asked < updates->reach && take_alike(attempt, &rest, &next);
         updates->asked++)
        count += kw_forecast_ask(next.command->type, next.argv[1], &next, questions);
    return count;
}

/* Takes the answers to those questions. */
static void confirm_updates(const struct attempt *attempt, bool passed, struct kw_str answers)
{
    struct kw_updates *updates = &attempt->client->limits->updates;
    uint32_t asked = passed && attempt->writes->precise ? updates->asked : 0;
    struct kw_str rest = asked ? following(attempt->client) : KW_STR("");
    struct kw_call next;
    updates->asked = updates->confirmed = 0;
    while (updates->confirmed < asked && take_alike(attempt, &rest, &next) &&
           kw_call_names_exist(&next, 0, &answers))
        updates->confirmed++;
    bool paid = passed && updates->confirmed == asked;
    updates->reach = paid ? KW_MIN(updates->reach * 2 + 1, (uint32_t)LONGEST_REACH) : 0;
    if (updates->confirmed) {
        updates->key_id = kw_key_id(attempt->client->db, attempt->key);
        updates->mark = attempt->writes->mark;
    }
}

static bool act(struct attempt *attempt, enum kw_room room);

static bool conclude(struct attempt *attempt, struct kw_str answers)
{
    enum kw_room room = KW_ROOM_UNKNOWN;
    if (catch_up(attempt, &answers))
        room = decide(attempt, &answers);
    else if (attempt->pending->decided)
        room = KW_ROOM_NONE;
    if (room != KW_ROOM_RESERVED)
        kw_key_writes_restart(attempt->writes);
    if (!attempt->client->transaction)
        confirm_updates(attempt, room == KW_ROOM_RESERVED, answers);
    return act(attempt, room);
}

static bool probe_key(struct attempt *attempt)
{
    struct kw_pending_check *pending = attempt->pending;
    struct kw_key_writes *writes = attempt->writes;
    if (!writes->measured && !kw_pending_check_may_probe(pending, attempt->call))
        return pending->decided;
    struct kw_questions questions = {0};
    questions.count = write_questions(attempt, &questions.commands);
    if (!questions.count)
        return conclude(attempt, KW_STR(""));
    if (!writes->measured)
        writes->mark = kw_estimate_mark(pending->estimate, attempt->wanted.now_ms);
    if (writes->precise && !pending->client->transaction)
        questions.count += ask_about_updates(attempt, &questions.commands);
    pending->asked_bytes = limits_bytes(attempt);
    /* The verdict must not tell of a key that the client may not read. */
    questions.only_as_client = is_inherited(attempt);
    kw_pending_check_ask(pending, attempt->origin, questions);
    return false;
}

static void pause_ended(struct kw_task *task)
{
    kw_client_release(KW_CONTAINER(task, struct kw_pending_check, pause)->client);
}

static bool act(struct attempt *attempt, enum kw_room room)
{
    struct kw_pending_check *pending = attempt->pending;
    struct kw_key_writes *writes = attempt->writes;
    switch (room) {
    case KW_ROOM_UNKNOWN:
    case KW_ROOM_TIGHT:
        writes->precise =
            room == KW_ROOM_TIGHT || attempt->call->command->effect != KW_EFFECT_MEMBERS;
        if (probe_key(attempt))
            return true;
        if (room == KW_ROOM_UNKNOWN && kw_client_idle(pending->client))
            kw_pending_check_look_ahead(pending);
        return false;
    case KW_ROOM_WAIT:
        kw_client_hold(attempt->client);
        pending->pause.run = pause_ended;
        kw_task_after(attempt->client->worker, &pending->pause,
                      KW_MIN(FIRST_PAUSE_US << KW_MIN(pending->waits, 8), LONGEST_PAUSE_US));
        pending->waits++;
        return false;
    case KW_ROOM_RESERVED:
        pending->reserved = (struct kw_reserved){attempt->wanted.growth, attempt->update};
        writes->held.length += attempt->wanted.growth.length;
        writes->held.bytes += attempt->wanted.growth.bytes;
        break;
    case KW_ROOM_NONE:
        break;
    }
    pending->decided = true;
    return true;
}

static bool begin(struct attempt *attempt)
{
    struct kw_pending_check *pending = attempt->pending;
    struct kw_client *client = pending->client;
    const struct kw_call *call = attempt->call;
    if (!pending->estimate)
        pending->estimate = kw_pin_key(client, attempt->key);
    attempt->rule = kw_client_rule(client, attempt->key);
    attempt->writes =
        client->transaction ? kw_transaction_writes(client, attempt->key) : &pending->alone;
    if (!pending->estimate || !attempt->writes)
        return false;
    attempt->origin = kw_key_writes_origin(attempt->writes, client, call->argv[1]);
    attempt->wanted =
        (struct kw_room_request){.client = client->id,
                                 .type = call->command->type,
                                 .growth = kw_call_growth(call).most,
                                 .limit = kw_enforced_size(attempt->rule, call->command->type),
                                 .held = attempt->writes->held,
                                 .now_ms = kw_now_ms(client->worker)};
    attempt->wanted.growth.bytes += attempt->wanted.growth.length * KW_ELEMENT_OVERHEAD;
    return true;
}

bool kw_check_growth(struct kw_pending_check *pending, const struct kw_call *call)
{
    struct attempt attempt = {pending, pending->client, call, .key = call->argv[1]};
    if (!begin(&attempt))
        return pending->decided = pending->no_memory = true;
    struct kw_key_writes *writes = attempt.writes;
    /* A reload may have changed what the probe should have asked. */
    bool answered = pending->answered && pending->asked_bytes == limits_bytes(&attempt);
    pending->answered = false;
    if (answered)
        return conclude(&attempt, kw_written(&pending->answers));
    if (writes->measured && writes->forecast.type == attempt.wanted.type &&
        attempt.wanted.now_ms < writes->mark.time_ms + KW_ESTIMATE_LEASE_MS)
        return probe_key(&attempt);
    kw_key_writes_restart(writes);
    struct kw_updates *updates = &attempt.client->limits->updates;
    attempt.update = updates->confirmed &&
                     updates->key_id == kw_key_id(attempt.client->db, attempt.key) &&
                     kw_estimate_update(pending->estimate, &attempt.wanted, &updates->mark);
    updates->confirmed = attempt.update ? updates->confirmed - 1 : 0;
    if (attempt.update)
        return act(&attempt, KW_ROOM_RESERVED);
    if (writes->disturbed || !attempt.wanted.growth.length ||
        attempt.wanted.growth.length > attempt.wanted.limit.length)
        return act(&attempt, KW_ROOM_UNKNOWN);
    return act(&attempt, kw_estimate_try(pending->estimate, &attempt.wanted));
}

struct reservation {
    struct kw_observer observer;
    struct kw_estimate *estimate;
    struct kw_reserved reserved;
    bool reply_counts; /* it is no less than the number of elements added */
};

static struct kw_str settle(struct kw_observer *observer, struct kw_str reply,
                            KW_UNUSED struct kw_buf *scratch)
{
    struct reservation *reservation = KW_CONTAINER(observer, struct reservation, observer);
    struct kw_size used = reservation->reserved.size;
    struct kw_value value = kw_value_of(reply);
    if (reservation->reply_counts && value.type == ':')
        used.length = KW_MIN(used.length, (uint64_t)value.number);
    kw_estimate_settle(reservation->estimate, reservation->reserved, used);
    kw_estimate_unpin(reservation->estimate);
    return reply;
}

bool kw_growth_settle_on_reply(struct kw_request *request)
{
    struct kw_pending_check *pending = kw_pending_check_find(request);
    struct reservation *reservation = kw_request_observe(request, sizeof *reservation, settle);
    if (!reservation)
        return false;
    enum kw_command_id id = request->call->command->id;
    reservation->estimate = pending->estimate;
    reservation->reserved = pending->reserved;
    reservation->reply_counts = id == KW_CMD_HSET || id == KW_CMD_SADD || id == KW_CMD_ZADD;
    pending->estimate = NULL;
    return true;
}
