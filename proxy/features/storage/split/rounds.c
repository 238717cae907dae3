#include "proxy/features/storage/split/rounds.h"

#include "protocol/write.h"
#include "proxy/features/storage/split/optimistic_read.h"

#include <utlist.h>

struct read {
    struct kw_client *client;
    struct kw_waiter *to;
    size_t call_len, reply_len; /* in the round's `calls` and `replies` */
    uint32_t check;
    bool counts; /* the answer is the marker's count */
};

struct check {
    size_t key_len, identity_len; /* in the round's `expected` */
    bool passed, redirected;
    uint64_t count;
};

/* The bucket reads in one batch of a link, and the checks after them. */
struct kw_round {
    struct kw_link *link;
    struct kw_pool *pool;
    uint64_t batch;
    struct kw_round *next;
    struct kw_buf reads, calls, replies, checks, expected, out, name;
    size_t answered;
    bool checked;
    struct kw_waiter on_read, on_checks;
    struct kw_task close;
};

static size_t read_count(const struct kw_round *round)
{
    return kw_buf_len(&round->reads) / sizeof(struct read);
}

static void settle(struct kw_round *round, const struct read *read, struct kw_str raw_call,
                   struct kw_str reply)
{
    const struct check *check = (struct check *)round->checks.data + read->check;
    if (!check->passed || round->replies.failed || kw_reply_is_error(reply)) {
        struct kw_call *call = kw_call_of_raw(raw_call);
        if (check->redirected || kw_reply_has_code(reply, "ASK"))
            kw_optimistic_bucket(read->client, call, read->to);
        else
            kw_optimistic_ask_again(read->client, call, KW_RIGHTS_SOME_KEYS, read->to);
        free(call);
    } else if (read->counts) {
        kw_buf_clear(&round->out);
        kw_write_int(&round->out, (int64_t)check->count);
        kw_waiter_done(read->to, kw_written(&round->out));
    } else {
        kw_waiter_done(read->to, reply);
    }
    kw_optimistic_end(read->client);
}

static void finish_if_complete(struct kw_round *round)
{
    if (!round->checked || round->answered < read_count(round))
        return;
    struct kw_str calls = kw_buf_str(&round->calls), replies = kw_buf_str(&round->replies);
    const struct read *reads = (struct read *)round->reads.data;
    for (const struct read *read = reads; read < reads + round->answered; read++) {
        settle(round, read, (struct kw_str){calls.ptr, read->call_len},
               (struct kw_str){replies.ptr, read->reply_len});
        calls = kw_str_skip(calls, read->call_len);
        replies = kw_str_skip(replies, read->reply_len);
    }
    LL_PREPEND(round->pool->worker->split->spare_rounds, round);
    kw_pool_unref(round->pool);
}

static void take_read(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_round *round = KW_CONTAINER(waiter, struct kw_round, on_read);
    kw_buf_add(&round->replies, reply);
    /* A failure of the proxy's own can come out of turn, and then no reply can be trusted. */
    round->replies.failed |= kw_reply_is_loss(reply) || kw_str_equal(reply, KW_REPLY_NO_MEMORY);
    ((struct read *)round->reads.data)[round->answered++].reply_len =
        round->replies.failed ? 0 : reply.len;
    finish_if_complete(round);
}

static void take_checks(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_round *round = KW_CONTAINER(waiter, struct kw_round, on_checks);
    struct kw_str expected = kw_buf_str(&round->expected);
    struct check *checks = (struct check *)round->checks.data;
    for (size_t at = 0; at < kw_buf_len(&round->checks) / sizeof *checks && replies.len; at++) {
        struct check *check = &checks[at];
        struct kw_str key = {expected.ptr, check->key_len};
        struct kw_str identity = {key.ptr + key.len, check->identity_len};
        expected = kw_str_skip(expected, key.len + identity.len);
        struct kw_marker marker;
        struct kw_str reply = kw_value_next(&replies).raw;
        check->redirected = kw_reply_has_code(reply, "ASK");
        if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK) {
            check->passed = kw_optimistic_was_right(&marker, identity);
            check->count = marker.count;
            kw_known_learn(round->pool, key, &marker, marker.type);
        }
    }
    round->checked = true;
    finish_if_complete(round);
}

static void send_checks(struct kw_task *task)
{
    struct kw_round *round = KW_CONTAINER(task, struct kw_round, close);
    LL_DELETE(round->pool->worker->split->open_rounds, round);
    const char *key = round->expected.data;
    const struct check *checks = (struct check *)round->checks.data;
    size_t count = kw_buf_len(&round->checks) / sizeof *checks;
    kw_buf_clear(&round->out);
    for (size_t at = 0; at < count; key += checks[at].key_len + checks[at].identity_len, at++)
        kw_marker_ask(&round->out, (struct kw_str){key, checks[at].key_len});
    if (count && !round->out.failed)
        kw_link_send(round->link, NULL, kw_buf_str(&round->out), (uint32_t)count,
                     &round->on_checks);
    else
        take_checks(&round->on_checks, KW_STR(""));
}

static void empty_buffers(struct kw_round *round, void (*empty)(struct kw_buf *))
{
    struct kw_buf *buffers[] = {&round->reads,    &round->calls, &round->replies, &round->checks,
                                &round->expected, &round->out,   &round->name};
    for (size_t at = 0; at < KW_COUNT(buffers); at++)
        empty(buffers[at]);
}

static struct kw_round *round_on(struct kw_split *split, struct kw_link *link)
{
    struct kw_round *round;
    LL_SEARCH_SCALAR(split->open_rounds, round, batch, link->batch);
    if (round)
        return round;
    if ((round = split->spare_rounds))
        split->spare_rounds = round->next;
    else if (!(round = calloc(1, sizeof *round)))
        return NULL;
    empty_buffers(round, kw_buf_clear);
    round->link = link;
    round->pool = kw_pool_ref(link->pool);
    round->batch = link->batch;
    round->answered = 0;
    round->checked = false;
    round->on_read.done = take_read;
    round->on_checks.done = take_checks;
    round->close.run = send_checks;
    LL_PREPEND(split->open_rounds, round);
    kw_tasks_add(&link->before_send, &round->close);
    return round;
}

static bool add_check(struct kw_round *round, struct kw_known *known)
{
    if (known->checked_in == round->batch)
        return true;
    struct check check = {known->key.len, known->identity.len, false, false, 0};
    struct kw_str text = {known->bytes, check.key_len + check.identity_len};
    if (!kw_buf_reserve(&round->checks, sizeof check) ||
        !kw_buf_reserve(&round->expected, text.len))
        return false;
    known->checked_in = round->batch;
    known->check = (uint32_t)(kw_buf_len(&round->checks) / sizeof check);
    kw_buf_add(&round->checks, (struct kw_str){(const char *)&check, sizeof check});
    kw_buf_add(&round->expected, text);
    return true;
}

void kw_round_add(struct kw_client *client, const struct kw_split_call *request,
                  struct kw_known *known, struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    const struct kw_call *call = request->call;
    struct kw_link *link = kw_route_link(client, kw_backend_slot(worker, call->argv[1]));
    bool usable = link && link->state == KW_LINK_READY;
    struct kw_round *round = usable ? round_on(worker->split, link) : NULL;
    struct read *read = round ? (struct read *)kw_buf_reserve(&round->reads, sizeof *read) : NULL;
    if (!read || !kw_buf_reserve(&round->calls, call->raw.len) || !add_check(round, known) ||
        !kw_optimistic_write_read(&round->out, &round->name, call, known))
        return kw_optimistic_bucket(client, call, to);

    *read = (struct read){
        client, kw_client_reply_slot(client, to), call->raw.len, 0, known->check, call->argc == 2};
    round->reads.tail += sizeof *read;
    kw_buf_add(&round->calls, call->raw);
    kw_optimistic_begin(client);
    KW_METRIC(worker, split_commands)++;
    kw_link_send(link, client, kw_buf_str(&round->out), 1, &round->on_read);
}

void kw_rounds_free(struct kw_split *split)
{
    for (struct kw_round *round; (round = split->spare_rounds);) {
        split->spare_rounds = round->next;
        empty_buffers(round, kw_buf_free);
        free(round);
    }
}
