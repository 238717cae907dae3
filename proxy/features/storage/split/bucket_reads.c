#include "proxy/features/storage/split/bucket_reads.h"

#include "protocol/write.h"
#include "proxy/features/storage/split/optimistic_read.h"

#include <utlist.h>

struct bucket_read {
    struct kw_client *client;
    struct kw_waiter *to;
    size_t call_len, reply_len; /* in the group's `calls` and `replies` */
    uint32_t check;
    bool counts; /* the answer is the marker's count */
};

struct marker_check {
    size_t key_len, identity_len; /* in the group's `expected` */
    bool passed, redirected;
    uint64_t count;
};

/* The bucket reads in one batch of a link, and the checks after them. */
struct kw_read_group {
    struct kw_link *link;
    struct kw_pool *pool;
    uint64_t batch;
    struct kw_read_group *next;
    struct kw_buf reads, calls, replies, checks, expected, out, name;
    size_t answered;
    bool checked;
    struct kw_waiter on_read, on_checks;
    struct kw_task close;
};

static size_t read_count(const struct kw_read_group *group)
{
    return kw_buf_len(&group->reads) / sizeof(struct bucket_read);
}

static void settle(struct kw_read_group *group, const struct bucket_read *read,
                   struct kw_str raw_call, struct kw_str reply)
{
    const struct marker_check *check = (struct marker_check *)group->checks.data + read->check;
    if (!check->passed || group->replies.failed || kw_reply_is_error(reply)) {
        struct kw_call *call = kw_call_of_raw(raw_call);
        if (check->redirected || kw_reply_has_code(reply, "ASK"))
            kw_optimistic_bucket(read->client, call, read->to);
        else
            kw_optimistic_ask_again(read->client, call, KW_SCRIPTS_SOME_KEYS, read->to);
        free(call);
    } else if (read->counts) {
        kw_buf_clear(&group->out);
        kw_write_int(&group->out, (int64_t)check->count);
        kw_waiter_done(read->to, kw_written(&group->out));
    } else {
        kw_waiter_done(read->to, reply);
    }
    kw_split_end(read->client, KW_READING_OPTIMISTICALLY);
}

static void finish_if_complete(struct kw_read_group *group)
{
    if (!group->checked || group->answered < read_count(group))
        return;
    struct kw_str calls = kw_buf_str(&group->calls), replies = kw_buf_str(&group->replies);
    const struct bucket_read *reads = (struct bucket_read *)group->reads.data;
    for (const struct bucket_read *read = reads; read < reads + group->answered; read++) {
        settle(group, read, (struct kw_str){calls.ptr, read->call_len},
               (struct kw_str){replies.ptr, read->reply_len});
        calls = kw_str_skip(calls, read->call_len);
        replies = kw_str_skip(replies, read->reply_len);
    }
    LL_PREPEND(group->pool->worker->split->spare_groups, group);
    kw_pool_unref(group->pool);
}

static void take_read(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_read_group *group = KW_CONTAINER(waiter, struct kw_read_group, on_read);
    kw_buf_add(&group->replies, reply);
    /* A failure of the proxy's own can come out of turn, and then no reply can be trusted. */
    group->replies.failed |= kw_reply_is_loss(reply) || kw_str_equal(reply, KW_REPLY_NO_MEMORY);
    ((struct bucket_read *)group->reads.data)[group->answered++].reply_len =
        group->replies.failed ? 0 : reply.len;
    finish_if_complete(group);
}

static void take_checks(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_read_group *group = KW_CONTAINER(waiter, struct kw_read_group, on_checks);
    struct kw_str expected = kw_buf_str(&group->expected);
    struct marker_check *checks = (struct marker_check *)group->checks.data;
    for (size_t at = 0; at < kw_buf_len(&group->checks) / sizeof *checks && replies.len; at++) {
        struct marker_check *check = &checks[at];
        struct kw_str key = {expected.ptr, check->key_len};
        struct kw_str identity = {key.ptr + key.len, check->identity_len};
        expected = kw_str_skip(expected, key.len + identity.len);
        struct kw_marker marker;
        struct kw_str reply = kw_value_next(&replies).raw;
        check->redirected = kw_reply_has_code(reply, "ASK");
        if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK) {
            check->passed = kw_optimistic_was_right(&marker, identity);
            check->count = marker.count;
            kw_known_learn(group->pool, key, &marker, marker.type);
        }
    }
    group->checked = true;
    finish_if_complete(group);
}

static void send_checks(struct kw_task *task)
{
    struct kw_read_group *group = KW_CONTAINER(task, struct kw_read_group, close);
    LL_DELETE(group->pool->worker->split->open_groups, group);
    const char *key = group->expected.data;
    const struct marker_check *checks = (struct marker_check *)group->checks.data;
    size_t count = kw_buf_len(&group->checks) / sizeof *checks;
    kw_buf_clear(&group->out);
    for (size_t at = 0; at < count; key += checks[at].key_len + checks[at].identity_len, at++)
        kw_marker_ask(&group->out, (struct kw_str){key, checks[at].key_len});
    if (count && !group->out.failed)
        kw_link_send(group->link, NULL, kw_buf_str(&group->out), (uint32_t)count,
                     &group->on_checks);
    else
        take_checks(&group->on_checks, KW_STR(""));
}

static void empty_buffers(struct kw_read_group *group, void (*empty)(struct kw_buf *))
{
    struct kw_buf *buffers[] = {&group->reads,    &group->calls, &group->replies, &group->checks,
                                &group->expected, &group->out,   &group->name};
    for (size_t at = 0; at < KW_COUNT(buffers); at++)
        empty(buffers[at]);
}

static struct kw_read_group *group_on(struct kw_split *split, struct kw_link *link)
{
    struct kw_read_group *group;
    LL_SEARCH_SCALAR(split->open_groups, group, batch, link->batch);
    if (group)
        return group;
    if ((group = split->spare_groups))
        split->spare_groups = group->next;
    else if (!(group = calloc(1, sizeof *group)))
        return NULL;
    empty_buffers(group, kw_buf_clear);
    group->link = link;
    group->pool = kw_pool_ref(link->pool);
    group->batch = link->batch;
    group->answered = 0;
    group->checked = false;
    group->on_read.done = take_read;
    group->on_checks.done = take_checks;
    group->close.run = send_checks;
    LL_PREPEND(split->open_groups, group);
    kw_tasks_add(&link->before_send, &group->close);
    return group;
}

static bool add_check(struct kw_read_group *group, struct kw_known *known)
{
    if (known->checked_in == group->batch)
        return true;
    struct marker_check check = {known->key.len, known->identity.len, false, false, 0};
    struct kw_str text = {known->bytes, check.key_len + check.identity_len};
    if (!kw_buf_reserve(&group->checks, sizeof check) ||
        !kw_buf_reserve(&group->expected, text.len))
        return false;
    known->checked_in = group->batch;
    known->check = (uint32_t)(kw_buf_len(&group->checks) / sizeof check);
    kw_buf_add(&group->checks, (struct kw_str){(const char *)&check, sizeof check});
    kw_buf_add(&group->expected, text);
    return true;
}

void kw_bucket_read_add(struct kw_client *client, const struct kw_call *call,
                        struct kw_known *known, struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct kw_link *link = kw_route_link(client, kw_backend_slot(worker, call->argv[1]));
    bool usable = link && link->state == KW_LINK_READY;
    struct kw_read_group *group = usable ? group_on(worker->split, link) : NULL;
    struct bucket_read *read =
        group ? (struct bucket_read *)kw_buf_reserve(&group->reads, sizeof *read) : NULL;
    if (!read || !kw_buf_reserve(&group->calls, call->raw.len) || !add_check(group, known) ||
        !kw_optimistic_write_read(&group->out, &group->name, call, known))
        return kw_optimistic_bucket(client, call, to);

    *read = (struct bucket_read){
        client, kw_client_reply_slot(client, to), call->raw.len, 0, known->check, call->argc == 2};
    group->reads.tail += sizeof *read;
    kw_buf_add(&group->calls, call->raw);
    kw_optimistic_begin(client);
    KW_METRIC(worker, split_commands)++;
    kw_link_send(link, client, kw_buf_str(&group->out), 1, &group->on_read);
    if (!link->unsent) /* memory ran out, so no batch will leave and close the group */
        kw_tasks_run(&link->before_send);
}

void kw_bucket_reads_free(struct kw_split *split)
{
    for (struct kw_read_group *group; (group = split->spare_groups);) {
        split->spare_groups = group->next;
        empty_buffers(group, kw_buf_free);
        free(group);
    }
}
