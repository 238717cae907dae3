#include "proxy/features/storage/split/jobs/mover.h"

#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/maintenance.h"
#include "proxy/features/storage/split/jobs/records.h"
#include "proxy/jobs/write.h"

enum {
    /* Each time that a merged key doubles, Redis gives it a new table. Until that is paged in, an
     * element costs ten times what the pacer has learnt. */
    MOST_MERGED = 500,
    WAIT_POLL_MS = 100,
    CANCEL_RESPECTED_MS = 600000
};

static void take_step(struct kw_job *job, struct kw_str reply);

/* Returns how many arguments it wrote. */
static size_t write_groups(struct kw_buf *out, struct kw_value groups, uint32_t buckets)
{
    size_t count = 0;
    while (groups.number--) {
        struct kw_str group = kw_value_next(&groups.items).items;
        kw_write_bulk_int(out, kw_value_next(&group).number);
        struct kw_value names = kw_value_of(group);
        kw_write_bulk_int(out, names.number);
        count += 2 + 2 * (size_t)names.number;
        while (names.number--) {
            struct kw_value name = kw_value_next(&names.items);
            kw_write_bulk_int(out, kw_element_crc(name.text) % KW_MAX(buckets, 1U));
            kw_buf_add(out, name.raw);
        }
    }
    return count;
}

static void send_step(struct kw_move *move, struct kw_value groups)
{
    struct kw_job *job = &move->job;
    uint32_t buckets = move->marker.layout.buckets;
    KW_SCOPED_BUF(placed);
    size_t arguments = 3 + write_groups(&placed, groups, buckets);
    struct kw_buf *out = kw_job_script(job, &kw_script_step, 0, arguments);
    kw_write_bulk(out, move->marker.identity);
    kw_write_bulk_int(out, move->name);
    kw_write_bulk_int(out, KW_MIN(kw_job_batch_size(job), buckets ? UINT32_MAX : MOST_MERGED));
    kw_buf_add(out, kw_buf_str(&placed));
    out->failed |= placed.failed;
    kw_job_send(job, job->key, groups.type ? KW_JOB_PACED : 0, take_step);
}

static void first_step(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    send_step((struct kw_move *)job, (struct kw_value){0});
}

void kw_move_end_evicted(struct kw_move *move)
{
    struct kw_job *job = &move->job;
    kw_eviction_report(job->worker, job->db, job->key);
    kw_maintain_buckets(job->worker, job->db, job->key, &move->marker, KW_EVIDENCE_NONE);
    kw_job_end(job, KW_JOB_FAILED, "it was evicted whole, as Redis may evict any of its buckets");
}

/* Takes the layouts that the move has emptied off the agenda. */
static void end_move(struct kw_move *move)
{
    struct kw_job *job = &move->job;
    KW_METRIC(job->worker, split_moves)++;
    job->done = job->total;
    kw_agenda_post(job, (struct kw_agenda_entry){job->key, move->marker.old}, -1);
    if (move->marker.layout.buckets)
        return kw_move_inspect(job, KW_STR(""));
    kw_agenda_post(job, (struct kw_agenda_entry){job->key, move->marker.layout}, -1);
    move->options.unlisted = true;
    kw_unregister(job, job->key, false, 0, kw_move_inspect);
}

static void take_step(struct kw_job *job, struct kw_str reply)
{
    struct kw_move *move = (struct kw_move *)job;
    struct kw_str items = kw_value_of(reply).items, status = kw_value_next(&items).text;
    move->met_field_ttl |= kw_str_is(status, "field-ttl");
    move->ran_short |= kw_str_is(status, "no-room");
    if (kw_str_is(status, "evicted"))
        return kw_move_end_evicted(move);
    if (kw_str_is(status, "changed") || kw_str_is(status, "field-ttl") ||
        kw_str_is(status, "no-room"))
        return kw_move_inspect(job, reply);
    uint64_t moved = (uint64_t)kw_value_next(&items).number;
    bool paused = kw_str_is(status, "paused"), waits = paused || kw_str_is(status, "taken");
    if (!waits && moved > job->done)
        KW_METRIC(job->worker, split_elements_moved) += moved - job->done;
    job->done = moved;
    uint64_t total = (uint64_t)kw_value_next(&items).number;
    job->total = KW_MAX(total, moved);
    if (!job->steering)
        job->state = paused ? KW_JOB_PAUSED : KW_JOB_RUNNING;
    job->phase = move->cancelled    ? "moving back"
                 : waits && !paused ? "another job is moving it"
                                    : "moving";
    kw_job_set_idle(job, waits || job->pace == KW_PACE_GENTLE);
    bool takes_over = move->waited && !waits;
    move->waited = waits;
    if (kw_str_is(status, "done"))
        end_move(move);
    else if (takes_over) /* it may have become another job's, with another pace */
        kw_move_inspect(job, reply);
    else if (waits)
        kw_job_sleep(job, WAIT_POLL_MS, first_step);
    else
        send_step(move, kw_value_of(items));
}

static void write_steer(struct kw_buf *out, const struct kw_move *move, const char *verb)
{
    KW_WRITE_STEM_SCRIPT(out, &kw_script_steer, move->job.key, kw_str_of(verb),
                         KW_NUMBER(move->job.id), KW_NUMBER(move->name));
}

void kw_move_follow(struct kw_move *move, const struct kw_inspection *key)
{
    struct kw_job *job = &move->job;
    const struct kw_marker *marker = &key->marker;
    if (!job->listed && !job->parent) {
        const struct kw_job *same = kw_job_find(job->worker, key->job);
        if (same && !kw_job_has_ended(same))
            return kw_job_end(job, KW_JOB_DONE, "another job is at it");
        job->id = key->job ? key->job : job->id;
        job->pace = key->pace;
        kw_job_list(job, !marker->layout.buckets ? "merge"
                         : marker->old.buckets   ? "regrow"
                                                 : "split");
    }
    /* Whoever does the steps keeps to the move's pace, or its own job would be left waiting. */
    if (key->job != job->id && move->options.goal != KW_GOAL_MERGE)
        job->pace = key->pace;
    if (move->ran_short)
        job->pace = KW_PACE_ADAPTIVE;
    move->cancelled |= key->cancelled && key->job == job->id;
    if (move->cancelled)
        kw_memo_set(job->worker->split, KW_MEMO_LEFT_ALONE, job->db, job->key, CANCEL_RESPECTED_MS);
    move->followed = true;
    move->waited = false;
    job->total = key->count;
    job->done = key->moved;
    kw_agenda_set_move(job, true);
    if (key->expires)
        kw_maintain_buckets(job->worker, job->db, job->key, marker, KW_EVIDENCE_NONE);
    if (move->options.goal != KW_GOAL_MERGE || key->job == job->id)
        return first_step(job, KW_STR(""));
    /* Backing out does not wait for another job, which may be paused or slow. */
    write_steer(kw_job_request(job), move, "take");
    kw_job_send(job, job->key, 0, first_step);
}

static void steered(struct kw_waiter *waiter, KW_UNUSED struct kw_str reply)
{
    KW_CONTAINER(waiter, struct kw_move, steered)->job.steering = false;
}

/* The verb is sent behind whatever the job has sent, so it also reaches a move that is just
 * beginning. */
bool kw_move_steer(struct kw_job *job, enum kw_job_verb verb)
{
    static const char *const verbs[] = {"pause", "resume", "cancel"};
    struct kw_move *move = (struct kw_move *)job;
    if (!move->begun && !move->followed)
        return false;
    if (verb == KW_JOB_CANCEL && move->cancelled)
        verb = KW_JOB_RESUME;
    move->cancelled |= verb == KW_JOB_CANCEL;
    KW_SCOPED_BUF(command);
    write_steer(&command, move, verbs[verb]);
    job->steering = true;
    move->steered.done = steered;
    kw_ask(kw_job_pool(job, 0), job->key, &command, 1, &move->steered);
    return true;
}
