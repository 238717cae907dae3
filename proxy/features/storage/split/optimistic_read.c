#include "proxy/features/storage/split/optimistic_read.h"

#include "policy/layout/names.h"
#include "protocol/write.h"

/* A read that goes by itself, through routing. */
struct lone_read {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_call *call;
    enum kw_script_access access;
    struct kw_buf identity, reply; /* for one that goes to a bucket */
};

void kw_optimistic_begin(struct kw_client *client)
{
    if (!kw_split_count(client, KW_READING_OPTIMISTICALLY))
        client->split->layout_changes = client->worker->split->layout_changes;
    kw_split_begin(client, KW_READING_OPTIMISTICALLY);
}

/* The read has not ended yet, so the client gets a batch of its own, which keeps its order. */
void kw_optimistic_ask_again(struct kw_client *client, const struct kw_call *call,
                             enum kw_script_access access, struct kw_waiter *to)
{
    client->worker->split->layout_changes++;
    KW_METRIC(client->worker, split_reads_repeated)++;
    if (call)
        kw_batches_add(client, &(struct kw_split_call){call, kw_variant_of(call), .access = access},
                       to);
    else
        kw_waiter_done(to, KW_REPLY_NO_MEMORY);
}

static struct lone_read *new_lone_read(struct kw_client *client, const struct kw_call *call,
                                       enum kw_script_access access, struct kw_waiter *to)
{
    struct lone_read *read = malloc(sizeof *read);
    struct kw_call *copy = read && call ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(read);
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    *read = (struct lone_read){
        .client = client, .to = kw_client_reply_slot(client, to), .call = copy, .access = access};
    kw_optimistic_begin(client);
    return read;
}

/* With no reply, it is asked again. */
static void end_lone_read(struct lone_read *read, struct kw_str reply)
{
    if (reply.len)
        kw_waiter_done(read->to, reply);
    else
        kw_optimistic_ask_again(read->client, read->call, read->access, read->to);
    kw_split_end(read->client, KW_READING_OPTIMISTICALLY);
    kw_buf_free(&read->identity);
    kw_buf_free(&read->reply);
    free(read->call);
    free(read);
}

static void take_plain(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lone_read *read = KW_CONTAINER(waiter, struct lone_read, waiter);
    end_lone_read(read, kw_variant_met_marker(read->call, reply) ? KW_STR("") : reply);
}

void kw_optimistic_plain(struct kw_client *client, const struct kw_split_call *command,
                         struct kw_waiter *to)
{
    struct lone_read *read = new_lone_read(client, command->call, command->access, to);
    if (!read)
        return;
    read->waiter.done = take_plain;
    kw_route(client, command->call, &read->waiter);
}

bool kw_optimistic_write_read(struct kw_buf *out, struct kw_buf *name, const struct kw_call *call,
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

bool kw_optimistic_was_right(const struct kw_marker *marker, struct kw_str identity)
{
    return !kw_marker_is_moving(marker) && !marker->lost &&
           kw_str_equal(marker->identity, identity);
}

static void take_lone_check(struct kw_waiter *waiter, struct kw_str reply)
{
    struct lone_read *read = KW_CONTAINER(waiter, struct lone_read, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_MARKER_OK ||
        !kw_optimistic_was_right(&marker, kw_buf_str(&read->identity)))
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
    struct kw_backend_request outbound = {
        kw_buf_str(command), .slot = kw_backend_slot(read->client->worker, read->call->argv[1])};
    read->waiter.done = done;
    if (command->failed)
        end_lone_read(read, KW_REPLY_NO_MEMORY);
    else
        kw_route_outbound(read->client, &outbound, &read->waiter);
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

void kw_optimistic_bucket(struct kw_client *client, const struct kw_call *call,
                          struct kw_waiter *to)
{
    struct lone_read *read = new_lone_read(client, call, KW_SCRIPTS_SOME_KEYS, to);
    if (!read)
        return;
    const struct kw_known *known = kw_known_find(client->worker->split, client->db, call->argv[1]);
    KW_SCOPED_BUF(command);
    KW_SCOPED_BUF(name);
    if (!known || known->state != KW_KNOWN_SPLIT || known->type != call->command->type ||
        !kw_optimistic_write_read(&command, &name, call, known))
        return end_lone_read(read, KW_STR(""));
    kw_buf_add(&read->identity, known->identity);
    send_alone(read, &command, take_lone_bucket);
}
