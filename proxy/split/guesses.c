#include "proxy/split/guesses.h"

#include "policy/layout/names.h"
#include "protocol/write.h"
#include "proxy/split/batches.h"
#include "proxy/split/stage.h"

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
    struct kw_lane *lane;
    uint64_t batch;
    struct kw_round *next;
    struct kw_buf reads, calls, replies, checks, expected, out, name;
    size_t answered;
    bool checked;
    struct kw_waiter on_read, on_checks;
    struct kw_task close;
};

/* A read that goes by itself, through routing. */
struct lone_read {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_call *call;
    enum kw_rights rights;
    struct kw_buf identity, reply; /* for one that goes to a bucket */
};

static void begin_guess(struct kw_client *client)
{
    if (!client->split.guesses++)
        client->split.changes = client->worker->split->changes;
    client->split.owed++;
}

static void end_guess(struct kw_client *client)
{
    client->split.guesses--;
    client->split.owed--;
}

/* The client still counts as guessing, so that its batch is its own and keeps its order. */
static void ask_again(struct kw_client *client, const struct kw_call *call, enum kw_rights rights,
                      struct kw_waiter *to)
{
    client->worker->split->changes++;
    KW_METRIC(client->worker, split_reads_repeated)++;
    if (call)
        kw_batches_add(client, &(struct kw_request){call, kw_form_of(call), rights, false}, to);
    else
        kw_waiter_done(to, KW_REPLY_NO_MEMORY);
}

static struct lone_read *new_lone_read(struct kw_client *client, const struct kw_call *call,
                                       enum kw_rights rights, struct kw_waiter *to)
{
    struct lone_read *read = malloc(sizeof *read);
    struct kw_call *copy = read && call ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(read);
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    *read = (struct lone_read){
        .client = client, .to = kw_client_place(client, to), .call = copy, .rights = rights};
    begin_guess(client);
    return read;
}

/* With no reply, it is asked again. */
static void end_lone_read(struct lone_read *read, struct kw_str reply)
{
    if (reply.len)
        kw_waiter_done(read->to, reply);
    else
        ask_again(read->client, read->call, read->rights, read->to);
    end_guess(read->client);
    kw_buf_free(&read->identity);
    kw_buf_free(&read->reply);
    free(read->call);
    free(read);
}

static void take_plain(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lone_read *read = KW_CONTAINER(waiter, struct lone_read, waiter);
    end_lone_read(read, kw_form_met_marker(read->call, reply) ? KW_STR("") : reply);
}

void kw_guess_plain(struct kw_client *client, const struct kw_request *request,
                    struct kw_waiter *to)
{
    struct kw_str key = kw_form_key(request->call);
    struct lone_read *read = new_lone_read(client, request->call, request->rights, to);
    if (!read)
        return;
    if (kw_rule_fixed_buckets(kw_client_rule(client, key)))
        kw_split_consider(client->lane, key);
    read->waiter.done = take_plain;
    kw_route(client, request->call, &read->waiter);
}

/* HLEN and SCARD go to a bucket too, so that Redis checks the right to them. */
static bool write_read(struct kw_buf *out, struct kw_buf *name, const struct kw_call *call,
                       const struct kw_known *known)
{
    char digits[10], *first = digits + sizeof digits;
    uint32_t index = call->argc == 3 ? kw_element_crc(call->argv[2]) % known->buckets : 0;
    do
        *--first = (char)('0' + index % 10);
    while (index /= 10);
    kw_buf_clear(name);
    kw_buf_add(name, known->prefix);
    kw_buf_add(name, (struct kw_str){first, (size_t)(digits + sizeof digits - first)});
    struct kw_str argv[] = {call->argv[0], kw_buf_str(name), call->argv[call->argc - 1]};
    kw_buf_clear(out);
    kw_write_command(out, argv, call->argc);
    return !name->failed && !out->failed;
}

static bool is_as_expected(const struct kw_marker *marker, struct kw_str identity)
{
    return !kw_marker_is_moving(marker) && kw_str_equal(marker->identity, identity);
}

static void take_lone_check(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lone_read *read = KW_CONTAINER(waiter, struct lone_read, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_MARKER_OK ||
        !is_as_expected(&marker, kw_buf_str(&read->identity)))
        return end_lone_read(read, KW_STR(""));
    if (read->call->argc == 2) {
        kw_buf_clear(&read->reply);
        kw_write_int(&read->reply, (int64_t)marker.count);
    }
    end_lone_read(read, kw_written(&read->reply));
}

static void send_alone(struct lone_read *read, const struct kw_buf *command,
                       void (*done)(struct kw_waiter *, struct kw_str))
{
    struct kw_parcel parcel = {kw_buf_str(command),
                               .slot = kw_backend_slot(read->client->worker, read->call->argv[1])};
    read->waiter.done = done;
    if (command->failed)
        end_lone_read(read, KW_REPLY_NO_MEMORY);
    else
        kw_route_parcel(read->client, &parcel, &read->waiter);
}

static void take_lone_bucket(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lone_read *read = KW_CONTAINER(waiter, struct lone_read, waiter);
    if (kw_reply_is_error(reply))
        return end_lone_read(read, kw_reply_is_loss(reply) ? reply : KW_STR(""));
    kw_buf_add(&read->reply, reply);
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, read->call->argv[1]);
    send_alone(read, &command, take_lone_check);
}

/* While a slot migrates no script can run, but the bucket and then the marker can each be read on
 * whichever node has it. */
static void read_bucket_alone(struct kw_client *client, const struct kw_call *call,
                              struct kw_waiter *to)
{
    struct lone_read *read = new_lone_read(client, call, KW_RIGHTS_SOME_KEYS, to);
    if (!read)
        return;
    const struct kw_known *known = kw_known_find(client->worker->split, client->db, call->argv[1]);
    KW_SCOPED_BUF(command);
    KW_SCOPED_BUF(name);
    if (!known || known->state != KW_KNOWN_SPLIT || known->type != call->command->type ||
        !write_read(&command, &name, call, known))
        return end_lone_read(read, KW_STR(""));
    kw_buf_add(&read->identity, known->identity);
    send_alone(read, &command, take_lone_bucket);
}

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
            read_bucket_alone(read->client, call, read->to);
        else
            ask_again(read->client, call, KW_RIGHTS_SOME_KEYS, read->to);
        free(call);
    } else if (read->counts) {
        kw_buf_clear(&round->out);
        kw_write_int(&round->out, (int64_t)check->count);
        kw_waiter_done(read->to, kw_written(&round->out));
    } else {
        kw_waiter_done(read->to, reply);
    }
    end_guess(read->client);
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
    LL_PREPEND(round->lane->worker->split->spare_rounds, round);
    kw_lane_unref(round->lane);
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
            check->passed = is_as_expected(&marker, identity);
            check->count = marker.count;
            kw_known_learn(round->lane, key, &marker, marker.type);
        }
    }
    round->checked = true;
    finish_if_complete(round);
}

static void send_checks(struct kw_task *task)
{
    struct kw_round *round = KW_CONTAINER(task, struct kw_round, close);
    LL_DELETE(round->lane->worker->split->open_rounds, round);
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
    round->lane = kw_lane_ref(link->lane);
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

void kw_guess_bucket(struct kw_client *client, const struct kw_request *request,
                     struct kw_known *known, struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    const struct kw_call *call = request->call;
    struct kw_link *link = kw_route_link(client, kw_backend_slot(worker, call->argv[1]));
    bool usable = link && link->state == KW_LINK_READY;
    struct kw_round *round = usable ? round_on(worker->split, link) : NULL;
    struct read *read = round ? (struct read *)kw_buf_reserve(&round->reads, sizeof *read) : NULL;
    if (!read || !kw_buf_reserve(&round->calls, call->raw.len) || !add_check(round, known) ||
        !write_read(&round->out, &round->name, call, known))
        return read_bucket_alone(client, call, to);

    *read = (struct read){
        client, kw_client_place(client, to), call->raw.len, 0, known->check, call->argc == 2};
    round->reads.tail += sizeof *read;
    kw_buf_add(&round->calls, call->raw);
    begin_guess(client);
    KW_METRIC(worker, split_commands)++;
    kw_link_send(link, client, kw_buf_str(&round->out), 1, &round->on_read);
}

void kw_guesses_free(struct kw_split *split)
{
    for (struct kw_round *round; (round = split->spare_rounds);) {
        split->spare_rounds = round->next;
        empty_buffers(round, kw_buf_free);
        free(round);
    }
}
