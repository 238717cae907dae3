#include "proxy/split/background/walk.h"

#include "policy/layout/names.h"

static void take_page(struct kw_job *job, struct kw_str reply);
static void next_node(struct kw_walk *walk);

static void ask_for_page(struct kw_walk *walk, struct kw_str cursor)
{
    struct kw_buf *out = kw_job_request(&walk->job);
    kw_write_array(out, 6);
    kw_write_word(out, "SCAN");
    kw_write_bulk(out, cursor);
    kw_write_word(out, walk->on_marker ? "TYPE" : "MATCH");
    kw_write_word(out, walk->on_marker ? "stream" : "*" KW_HIDDEN_MARK "*");
    kw_write_word(out, "COUNT");
    kw_write_bulk_int(out, KW_MAX(kw_job_batch_size(&walk->job), 256U));
    kw_job_batch(&walk->job, (struct kw_parcel){.slot = KW_NO_SLOT, .node = walk->node}, take_page);
}

static struct kw_value names_in(const struct kw_walk *walk, struct kw_str *cursor)
{
    struct kw_str items = kw_value_of(kw_buf_str(&walk->page)).items;
    *cursor = kw_value_next(&items).text;
    return kw_value_of(items);
}

static void next_page(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    struct kw_str cursor;
    names_in(walk, &cursor);
    if (kw_str_is(cursor, "0"))
        next_node(walk);
    else
        ask_for_page(walk, cursor);
}

static void take_markers(struct kw_job *job, struct kw_str replies)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    for (struct kw_str rest = replies; rest.len;) {
        struct kw_value reply = kw_value_next(&rest);
        if (kw_reply_is_error(reply.raw) && !kw_reply_has_code(reply.raw, "WRONGTYPE"))
            return kw_job_end(job, KW_JOB_FAILED, "a stream could not be read: %.*s",
                              (int)reply.text.len, reply.text.ptr);
    }
    struct kw_str cursor;
    for (struct kw_value names = names_in(walk, &cursor); names.number--;) {
        struct kw_str key = kw_value_next(&names.items).text;
        struct kw_marker marker;
        enum kw_marker_status status = kw_marker_of_reply(kw_value_next(&replies).raw, &marker);
        if (status != KW_NO_MARKER)
            walk->on_marker(walk, key, status == KW_MARKER_OK ? &marker : NULL);
    }
    kw_job_await(job, next_page);
}

static void take_page(struct kw_job *job, struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    kw_buf_clear(&walk->page);
    kw_buf_add(&walk->page, reply);
    if (walk->page.failed)
        return kw_job_end(job, KW_JOB_FAILED, "keyweir is out of memory");
    struct kw_str cursor;
    struct kw_value names = names_in(walk, &cursor);
    struct kw_buf *out = kw_job_request(job);
    for (int64_t left = names.number; left--;) {
        struct kw_str name = kw_value_next(&names.items).text;
        if (walk->on_marker)
            kw_marker_ask(out, name);
        else
            walk->on_hidden(walk, name);
    }
    struct kw_parcel parcel = {.replies = (uint32_t)names.number, KW_NO_SLOT, walk->node};
    if (walk->on_marker && names.number)
        kw_job_send_parcel(job, parcel, KW_JOB_SEES_ERRORS, take_markers);
    else
        kw_job_await(job, next_page);
}

static void take_memory(struct kw_job *job, struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    walk->node_evicts = kw_str_contains(reply, KW_STR("\nmaxmemory_policy:")) &&
                        !kw_str_contains(reply, KW_STR("\nmaxmemory_policy:noeviction")) &&
                        !kw_str_contains(reply, KW_STR("\nmaxmemory:0\r"));
    ask_for_page(walk, KW_STR("0"));
}

static void next_node(struct kw_walk *walk)
{
    struct kw_job *job = &walk->job;
    if (!(walk->node = kw_backend_next_primary(job->worker, walk->node)))
        return kw_job_sleep(job, 0, walk->then);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
    kw_job_send_parcel(job, (struct kw_parcel){.slot = KW_NO_SLOT, .node = walk->node},
                       KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, take_memory);
}

void kw_walk_markers(struct kw_walk *walk,
                     void (*visit)(struct kw_walk *, struct kw_str, const struct kw_marker *),
                     kw_job_step *then)
{
    walk->on_marker = visit;
    walk->then = then;
    next_node(walk);
}

void kw_walk_hidden(struct kw_walk *walk, void (*visit)(struct kw_walk *, struct kw_str),
                    kw_job_step *then)
{
    walk->on_marker = NULL;
    walk->on_hidden = visit;
    walk->then = then;
    next_node(walk);
}
