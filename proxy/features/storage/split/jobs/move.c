/* Decides whether to split, regrow or merge a key, checks that it is safe, and begins the move. */
#include "conf/text.h"
#include "policy/layout/registry.h"
#include "policy/layout/scripts.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/jobs/mover.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/jobs/write.h"
#include "proxy/runtime/random.h"

#include <inttypes.h>
#include <stdio.h>

#define HAS_FIELD_TTLS "some of its fields have a TTL"

enum {
    FENCE_POLL_MS = 250,
    CLOCK_SLACK_MS = 10,
    MOST_ATTEMPTS = 40,
    REFUSAL_RESPECTED_MS = 5000,
    FIELD_TTLS_RESPECTED_MS = 600000
};

static const struct kw_rule *rule_of(const struct kw_move *move)
{
    const struct kw_job *job = &move->job;
    return kw_policy_match(job->worker->config->policy, job->key, job->db, kw_buf_str(&move->user));
}

static void leave_alone(struct kw_job *job, uint64_t ms)
{
    kw_memo_set(job->worker->split, KW_MEMO_LEFT_ALONE, job->db, job->key, ms);
}

static void refuse(struct kw_move *move, uint64_t respected_ms, const char *why)
{
    leave_alone(&move->job, respected_ms);
    kw_job_end(&move->job, KW_JOB_FAILED, "not split: %s", why);
}

static void fail_damaged(struct kw_job *job)
{
    kw_damage_report(job->worker, job->db, job->key);
    kw_job_end(job, KW_JOB_FAILED, KW_DAMAGED_TEXT);
}

static void take_begin(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_str items = kw_value_of(reply).items, status = kw_value_next(&items).text;
    move->begun = kw_str_is(status, "begun");
    if (!move->begun)
        kw_agenda_set_move(job, false);
    if (kw_str_is(status, "evicted"))
        return kw_move_end_evicted(move);
    if (kw_str_is(status, "damaged"))
        return fail_damaged(job);
    if (kw_str_is(status, "no-room")) {
        leave_alone(job, REFUSAL_RESPECTED_MS);
        return kw_job_end(job, KW_JOB_FAILED,
                          "it does not fit under maxmemory: the move needs about %" PRIu64
                          " bytes, and %" PRId64 " can be spared; nothing was changed",
                          kw_size_growth(move->footprint, move->size.buckets),
                          kw_value_of(items).number);
    }
    /* In case the registry was flushed meanwhile. */
    move->options.unlisted |= move->begun && move->from_plain;
    kw_move_inspect(job, reply);
}

static void begin(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    kw_job_set_idle(job, false);
    job->pace = move->options.pace;
    kw_job_list(job, !move->size.buckets ? "merge" : move->from_plain ? "split" : "regrow");
    kw_maintain_db(job->worker, job->db);
    kw_agenda_set_move(job, true);
    struct kw_buf *out = kw_job_script(job, &kw_script_begin, 0, 9);
    kw_write_bulk_int(out, move->size.buckets);
    kw_write_bulk_int(out, (int64_t)move->size.sizing);
    kw_write_word(out, move->generation);
    kw_write_random(job->worker, out);
    kw_write_word(out, move->rescues         ? "rescue"
                       : !move->from_plain   ? "split"
                       : move->options.force ? "force"
                                             : "plain");
    kw_write_bulk_int(out, (int64_t)job->id);
    kw_write_word(out, job->pace == KW_PACE_GENTLE ? "gentle" : "adaptive");
    kw_write_bulk_int(out, (int64_t)kw_size_growth(move->footprint, move->size.buckets));
    kw_write_random(job->worker, out);
    move->begun = true;
    kw_job_send(job, job->key, 0, take_begin);
}

static void look_for_field_ttls(struct kw_job *job, struct kw_str cursor);

/* Field TTLs are looked for only once every proxy knows the key from the registry, since from then
 * on a proxy that is asked to set one marks the key as having to stay plain. */
static void take_registration(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_str items = kw_value_of(reply).items;
    int64_t age_ms = kw_value_next(&items).number;
    if (age_ms >= KW_LEASE_MS)
        return move->ttls_unchecked ? look_for_field_ttls(job, KW_STR("0")) : begin(job, reply);
    if (++move->listings > (job->asked_for ? 3U : 1U))
        return refuse(move, REFUSAL_RESPECTED_MS,
                      "its entry keeps going from the registry, as during merge --all");
    job->phase = "waiting for every proxy to know";
    kw_job_set_idle(job, true);
    kw_job_sleep(job, (uint64_t)(KW_LEASE_MS - KW_MAX(age_ms, 0) + CLOCK_SLACK_MS),
                 kw_move_inspect);
}

static void take_field_ttls(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_str items = kw_value_of(reply).items, cursor = kw_value_next(&items).text;
    kw_value_next(&items);
    kw_value_next(&items);
    if (kw_value_next(&items).number)
        return refuse(move, FIELD_TTLS_RESPECTED_MS, HAS_FIELD_TTLS);
    if (!kw_str_is(cursor, "0"))
        return look_for_field_ttls(job, cursor);
    move->ttls_checked = true;
    move->listings = 0; /* a sweep may have dropped the entry during a long search */
    kw_move_inspect(job, reply);
}

static void look_for_field_ttls(struct kw_job *job, struct kw_str cursor)
{
    job->phase = "looking for field TTLs";
    kw_job_set_idle(job, false);
    KW_WRITE_STEM_SCRIPT(kw_job_request(job), &kw_script_page, job->key, cursor,
                         KW_NUMBER(kw_job_batch_size(job)), KW_STR("ttls"));
    kw_job_send(job, job->key, KW_JOB_PACED, take_field_ttls);
}

/* A server that does not say is taken to have Redis's defaults. */
static void take_setting(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_value pair = kw_value_of(reply);
    int64_t entries;
    kw_value_next(&pair.items);
    if (pair.type == '*' && kw_str_to_int(kw_value_next(&pair.items).text, &entries))
        move->compact_entries = (uint64_t)entries;
    move->server_asked = true;
    kw_move_inspect(job, reply);
}

static void ask_for_setting(struct kw_job *job, const struct kw_inspection *key)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("CONFIG"), KW_STR("GET"),
                     kw_str_is(key->type_name, "set") ? KW_STR("set-max-listpack-entries")
                                                      : KW_STR("hash-max-listpack-entries"));
    kw_job_send(job, job->key, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, take_setting);
}

static void conclude(struct kw_move *move, const struct kw_inspection *key)
{
    struct kw_job *job = &move->job;
    const struct kw_rule *rule = rule_of(move);
    if (move->followed || move->begun || move->options.goal == KW_GOAL_RESUME)
        kw_agenda_set_move(job, false);
    if (move->met_field_ttl)
        return refuse(move, FIELD_TTLS_RESPECTED_MS, HAS_FIELD_TTLS);
    if (key->split && key->marker.lost)
        return fail_damaged(job);
    KW_SCOPED_BUF(text);
    kw_job_result_int(job, "elements", key->count);
    kw_job_result_int(job, "buckets", key->split ? key->marker.layout.buckets : 0);
    if (key->split)
        kw_buf_printf(&text, "%" PRIu64 " elements in %u buckets", key->count,
                      key->marker.layout.buckets);
    else if (key->can_split)
        kw_buf_printf(&text, "%" PRIu64 " elements in one plain key", key->count);
    else
        kw_buf_printf(&text, "the key was deleted or replaced meanwhile");
    if (move->ran_short) {
        leave_alone(job, REFUSAL_RESPECTED_MS);
        return kw_job_end(job, KW_JOB_FAILED, "Redis came near maxmemory, so it moved back: %s",
                          kw_text_of(&text));
    }
    if (move->options.goal == KW_GOAL_MERGE && rule->buckets) {
        leave_alone(job, REFUSAL_RESPECTED_MS);
        kw_buf_printf(&text, "; rule %s would split it again", rule->name);
    }
    kw_job_end(job, move->cancelled ? KW_JOB_CANCELLED : KW_JOB_DONE, "%s%s",
               move->cancelled ? "cancelled: " : "", kw_text_of(&text));
}

/* Returns false if the count is to follow the key's size. */
static bool named_size(const struct kw_move *move, const struct kw_inspection *key,
                       struct kw_bucket_count *size)
{
    uint32_t by_rule = kw_rule_fixed_buckets(rule_of(move));
    if (move->options.buckets)
        *size = (struct kw_bucket_count){move->options.buckets, KW_SIZED_BY_OPERATOR};
    else if (key->split && move->options.goal != KW_GOAL_SPLIT &&
             !kw_size_is_outgrown(&key->marker, rule_of(move)->buckets))
        *size = (struct kw_bucket_count){key->marker.layout.buckets, key->marker.sizing};
    else if (by_rule)
        *size = (struct kw_bucket_count){by_rule, KW_SIZED_BY_RULE};
    else
        return false;
    return true;
}

static void plan_move(struct kw_move *move, const struct kw_inspection *key)
{
    struct kw_job *job = &move->job;
    move->from_plain = !key->split;
    move->footprint =
        (struct kw_footprint){key->count,   key->element_size,
                              job->key.len, key->split ? key->marker.layout.buckets : 0,
                              key->compact, key->compact_buckets};
    snprintf(move->generation, sizeof move->generation, "%016" PRIx64, kw_random(job->worker));
}

static void check_exposure(struct kw_job *job, struct kw_str replies)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_backend_request outbound = {.slot = kw_backend_slot(job->worker, job->key)};
    if ((outbound.replies = kw_exposure_step(&move->exposure, replies, kw_job_request(job))))
        kw_job_send_outbound(job, outbound, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, check_exposure);
    else if (kw_exposure_forbids(&move->exposure, move->options.force))
        refuse(move, REFUSAL_RESPECTED_MS, kw_text_of(&move->exposure.why));
    else if (move->from_plain)
        kw_register(job, job->key, true, take_registration);
    else
        begin(job, replies);
}

static void plan_split(struct kw_move *move, const struct kw_inspection *key)
{
    struct kw_job *job = &move->job;
    KW_SCOPED_BUF(why);
    if (kw_inspection_obstacle(key, job->worker, job->db, job->key, move->options.force, &why))
        return refuse(move, REFUSAL_RESPECTED_MS, kw_text_of(&why));
    if (!named_size(move, key, &move->size)) {
        if (!move->server_asked)
            return ask_for_setting(job, key);
        move->size = kw_size_choose(key->count, key->element_size, move->compact_entries);
    }
    plan_move(move, key);
    job->total = key->count;
    if (key->split && move->size.buckets == key->marker.layout.buckets &&
        (move->size.sizing > KW_SIZED_BY_OPERATOR) == (key->marker.sizing > KW_SIZED_BY_OPERATOR) &&
        !kw_size_is_outgrown(&key->marker, KW_BUCKETS_OFF) &&
        !kw_marker_names_other_key(&key->marker, job->key))
        return conclude(move, key);
    if (!key->split && key->busy) {
        kw_job_set_idle(job, true);
        return kw_job_sleep(job, FENCE_POLL_MS, kw_move_inspect);
    }
    move->ttls_unchecked = key->field_ttls_possible && !move->ttls_checked;
    kw_exposure_start(&move->exposure, job->key, kw_str_of(move->generation), move->size.buckets,
                      kw_str_is(key->type_name, "hash"));
    check_exposure(job, KW_STR(""));
}

static void plan_merge(struct kw_move *move, const struct kw_inspection *key)
{
    move->size = (struct kw_bucket_count){0};
    plan_move(move, key);
    begin(&move->job, KW_STR(""));
}

static bool rule_wants_split(const struct kw_move *move, const struct kw_inspection *key)
{
    const struct kw_job *job = &move->job;
    const struct kw_rule *rule = rule_of(move);
    if (kw_memo_has(job->worker->split, KW_MEMO_LEFT_ALONE, job->db, job->key))
        return false;
    if (key->split)
        return !key->marker.lost && (kw_size_is_outgrown(&key->marker, rule->buckets) ||
                                     kw_marker_names_other_key(&key->marker, job->key));
    return key->can_split && move->options.goal == KW_GOAL_BY_RULE && !move->followed &&
           kw_inspection_is_big(key, rule);
}

static void plan(struct kw_move *move, const struct kw_inspection *key)
{
    enum kw_goal goal = move->options.goal;
    bool automatic = goal == KW_GOAL_BY_RULE || goal == KW_GOAL_RESUME;
    bool evictable = key->split && key->eviction.len && !kw_str_is(key->eviction, "unknown");
    move->rescues = automatic && evictable;
    if (move->cancelled || move->met_field_ttl || move->ran_short || (move->begun && !automatic))
        conclude(move, key);
    else if (++move->attempts > MOST_ATTEMPTS)
        refuse(move, REFUSAL_RESPECTED_MS, "commands that need it in one piece keep coming");
    else if (automatic ? evictable : goal == KW_GOAL_MERGE && key->split)
        plan_merge(move, key);
    else if (automatic ? rule_wants_split(move, key) : goal == KW_GOAL_SPLIT)
        plan_split(move, key);
    else if (!automatic && !key->can_split && !move->followed && !move->job.parent)
        kw_job_end(&move->job, KW_JOB_FAILED, "there is no hash or set of that name");
    else
        conclude(move, key);
}

static void take_buckets(struct kw_job *job, struct kw_str reply)
{
    if (job->failed_children)
        kw_job_end(job, KW_JOB_FAILED, "its buckets are in another db: %s",
                   kw_text_of(&job->message));
    else
        kw_move_inspect(job, reply);
}

static void take_inspection(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_inspection key = kw_inspection_of(reply);
    job->element_size = key.element_size;
    /* The marker came from another db. A reclaim job there moves the buckets after it. */
    if (key.stranded && !move->buckets_fetched) {
        move->buckets_fetched = true;
        kw_reclaim_spawn(job, key.bucket_db, &key.marker, KW_EVIDENCE_NONE);
        return kw_job_await(job, take_buckets);
    }
    bool unlisted = move->options.unlisted;
    move->options.unlisted = false;
    if (key.split) {
        kw_buf_clear(&move->inspected);
        kw_buf_add(&move->inspected, reply);
        if (move->inspected.failed)
            return kw_job_out_of_memory(job);
        move->marker = kw_inspection_of(kw_buf_str(&move->inspected)).marker;
    }
    if (key.split && !move->followed &&
        (kw_marker_names_other_key(&key.marker, job->key) || (key.expires && key.eviction.len)))
        kw_maintain_buckets(job->worker, job->db, job->key, &key.marker, KW_EVIDENCE_NONE);
    if (key.emptied.len)
        kw_reclaim_offer(job->worker, job->db, job->key, (struct kw_layout){0, key.emptied},
                         KW_EVIDENCE_NONE);
    if (key.fault.len)
        kw_job_end(job, KW_JOB_FAILED, "%.*s", (int)key.fault.len, key.fault.ptr);
    else if (key.emptied.len)
        kw_job_end(job, KW_JOB_FAILED, KW_EMPTIED);
    else if (key.split && unlisted)
        kw_register(job, job->key, false, kw_move_inspect);
    else if (key.split && kw_marker_is_moving(&key.marker))
        kw_move_follow(move, &key);
    else
        plan(move, &key);
}

void kw_move_inspect(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_inspection_ask(job, take_inspection);
}

static void release(struct kw_job *job)
{
    struct kw_move *move = (struct kw_move *)job;
    kw_buf_free(&move->user);
    kw_exposure_free(&move->exposure);
    kw_buf_free(&move->inspected);
}

struct kw_job *kw_move_new(struct kw_worker *control, uint32_t db, struct kw_str key,
                           const struct kw_move_options *options)
{
    static const struct kw_job_kind kind = {
        "move", sizeof(struct kw_move), 8, true, kw_move_inspect, release, .steer = kw_move_steer};
    struct kw_move *move = kw_job_new(control, &kind, db, key);
    if (!move)
        return NULL;
    move->job.name = options->goal == KW_GOAL_MERGE ? "merge" : "split";
    move->job.pace = options->pace;
    move->options = *options;
    move->options.user = KW_STR("");
    move->name = (int64_t)(kw_random(control) >> 1);
    kw_buf_add(&move->user, options->user);
    return &move->job;
}

void kw_move_offer(struct kw_worker *control, uint32_t db, struct kw_str key,
                   struct kw_move_options options)
{
    options.pace = kw_policy_match(control->config->policy, key, db, options.user)->pace;
    struct kw_job *job = kw_job_offer(kw_move_new(control, db, key, &options), key);
    if (job)
        ((struct kw_move *)job)->options.unlisted |= options.unlisted;
}

void kw_move_resume(struct kw_worker *control, uint32_t db, struct kw_str key, bool unlisted)
{
    kw_move_offer(control, db, key,
                  (struct kw_move_options){KW_GOAL_RESUME, KW_STR(""), .unlisted = unlisted});
}
