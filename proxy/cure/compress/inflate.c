/* Takes the envelopes off the values in a reply. */
#include "policy/layout/scripts.h"
#include "proxy/clients/replies.h"
#include "proxy/cure/compress/compress.h"
#include "proxy/cure/state.h"

#include <inttypes.h>

#define REPLY_DAMAGED \
    KW_STR("-UNSUPPORTED This compressed value is damaged, or in a format that this keyweir " \
           "does not know\r\n")

enum {
    MOST_INFLATED_REPLY = 4 * KW_MOST_DEFLATED
};

struct reading {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    uint32_t db;
    enum kw_command_id id;
    enum kw_opening opening;
    int64_t start, end; /* of a GETRANGE */
    uint32_t count;
    struct kw_str keys[]; /* with no ptr for one that is left as it is */
};

static bool is_envelope(struct kw_str key, struct kw_value value)
{
    return key.ptr && value.type == '$' && kw_envelope_is_for(key, value.text);
}

struct kw_str kw_inflate_into(struct kw_worker *worker, struct kw_buf *out, struct kw_str stored)
{
    int64_t len = kw_envelope_length(stored, stored.len);
    if (len > 0 && kw_buf_len(out) && kw_buf_len(out) + (uint64_t)len > MOST_INFLATED_REPLY)
        return KW_STR("-TOOBIG Reply too large: its values inflate to more than 256mb\r\n");
    kw_write_header(out, '$', len);
    if (!kw_envelope_open(&worker->cure->codec, out, stored))
        return out->failed ? KW_REPLY_NO_MEMORY : REPLY_DAMAGED;
    kw_buf_add(out, KW_STR("\r\n"));
    KW_METRIC(worker, values_inflated)++;
    return KW_STR("");
}

static struct kw_str open_each(const struct reading *reading, struct kw_buf *out,
                               struct kw_str reply, struct kw_str values)
{
    const char *copied = reply.ptr;
    for (uint32_t i = 0; i < reading->count; i++) {
        struct kw_value value = kw_value_next(&values);
        if (!is_envelope(reading->keys[i], value))
            continue;
        kw_buf_add(out, (struct kw_str){copied, (size_t)(value.raw.ptr - copied)});
        copied = values.ptr;
        struct kw_str error = kw_inflate_into(reading->client->worker, out, value.text);
        if (error.len)
            return error;
        kw_coverage_confirm(reading->client->worker, reading->db, reading->keys[i]);
    }
    if (copied == reply.ptr)
        return reply;
    kw_buf_add(out, kw_str_skip(reply, (size_t)(copied - reply.ptr)));
    return kw_written(out);
}

static struct kw_str length_of(struct kw_buf *out, struct kw_value parts)
{
    struct kw_str head = kw_value_next(&parts.items).text;
    int64_t len = kw_envelope_length(head, (size_t)kw_value_next(&parts.items).number);
    kw_write_int(out, len);
    return len < 0 ? REPLY_DAMAGED : kw_written(out);
}

/* Answers STRLEN or GETRANGE from the stored value, as a bulk string or nil. */
static struct kw_str part_of(const struct reading *reading, struct kw_buf *out,
                             struct kw_str stored)
{
    KW_SCOPED_BUF(opened);
    struct kw_str whole = open_each(reading, &opened, stored, stored);
    if (kw_reply_is_error(whole)) {
        kw_buf_add(out, whole);
    } else if (reading->id == KW_CMD_STRLEN) {
        kw_write_int(out, (int64_t)kw_value_of(whole).text.len);
    } else {
        kw_write_bulk(out, kw_value_range(kw_value_of(whole).text, reading->start, reading->end));
    }
    return kw_written(out);
}

static struct kw_str translate(const struct reading *reading, struct kw_buf *out,
                               struct kw_str reply)
{
    struct kw_value value = kw_value_of(reply);
    if (kw_str_starts(reply, KW_STR("-UNSUPPORTED compressed")))
        return KW_REPLY_COMPRESSED;
    if (reading->opening == KW_OPEN_FROM_GET)
        return part_of(reading, out, reply);
    switch (reading->id) {
    case KW_CMD_STRLEN:
        return value.type == '*' ? length_of(out, value) : reply;
    case KW_CMD_GETRANGE:
    case KW_CMD_SUBSTR:
        return value.type == '*' ? part_of(reading, out, value.items) : reply;
    case KW_CMD_MGET:
        return value.type == '*' ? open_each(reading, out, reply, value.items) : reply;
    default:
        return value.type == '$' ? open_each(reading, out, reply, reply) : reply;
    }
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct reading *reading = KW_CONTAINER(waiter, struct reading, waiter);
    struct kw_waiter *to = reading->to;
    KW_SCOPED_BUF(out);
    if (!reading->client->closed) /* one that passed its output limit may be owed thousands more */
        reply = translate(reading, &out, reply);
    free(reading);
    kw_waiter_done(to, reply);
}

struct kw_waiter *kw_inflate_for(struct kw_client *client, const struct kw_call *call,
                                 enum kw_opening opening, struct kw_waiter *to)
{
    struct kw_keys keys = kw_call_keys(call);
    size_t size = sizeof(struct reading) + keys.count * sizeof(struct kw_str);
    for (uint32_t i = 0; i < keys.count; i++)
        size += call->argv[kw_keys_at(keys, i)].len;
    struct reading *reading = malloc(size);
    if (!reading)
        return NULL;
    *reading = (struct reading){.waiter.done = take_reply,
                                .to = kw_client_place(client, to),
                                .client = client,
                                .db = client->db,
                                .id = call->command->id,
                                .opening = opening,
                                .count = keys.count};
    if (call->argc == 4 && kw_str_to_int(call->argv[2], &reading->start) &&
        !kw_str_to_int(call->argv[3], &reading->end))
        reading->end = 0;
    const struct kw_coverage *coverage = kw_coverage_of(client);
    char *bytes = (char *)(reading->keys + keys.count);
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str key = call->argv[kw_keys_at(keys, i)];
        bool opened = opening == KW_OPEN_UNCOVERED
                          ? !kw_coverage_has(coverage, key)
                          : keys.count == 1 || kw_coverage_has(coverage, key);
        reading->keys[i] = (struct kw_str){opened ? bytes : NULL, key.len};
        bytes = mempcpy(bytes, key.ptr, key.len);
    }
    return &reading->waiter;
}
