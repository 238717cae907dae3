/* Makes a guarded command's reply from that of what was sent in its place. */
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"

struct outcome {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    enum kw_command_id id;
    bool by_get;
    int64_t start, end; /* of a GETRANGE */
};

/* Answers STRLEN or GETRANGE from the value, as a bulk string or nil. */
static struct kw_str part_of(const struct outcome *outcome, struct kw_buf *out, struct kw_str whole)
{
    struct kw_str value = kw_value_of(whole).text;
    if (kw_reply_is_error(whole))
        kw_buf_add(out, whole);
    else if (outcome->id == KW_CMD_STRLEN)
        kw_write_int(out, (int64_t)value.len);
    else
        kw_write_bulk(out, kw_value_range(value, outcome->start, outcome->end));
    return kw_written(out);
}

static struct kw_str translate(const struct outcome *outcome, struct kw_buf *out,
                               struct kw_str reply)
{
    if (outcome->by_get)
        return part_of(outcome, out, reply);
    if (kw_str_starts(reply, KW_STR("-UNSUPPORTED compressed")))
        return KW_REPLY_COMPRESSED;
    struct kw_value parts = kw_value_of(reply);
    bool is_range = outcome->id == KW_CMD_GETRANGE || outcome->id == KW_CMD_SUBSTR;
    if (parts.type != '*' || (outcome->id != KW_CMD_STRLEN && !is_range))
        return reply;
    struct kw_str stored = kw_value_next(&parts.items).text;
    if (is_range) {
        KW_SCOPED_BUF(opened);
        struct kw_str error = kw_inflate_into(outcome->client->worker, &opened, stored);
        return error.len ? error : part_of(outcome, out, kw_written(&opened));
    }
    int64_t len = kw_envelope_length(stored, (size_t)kw_value_next(&parts.items).number);
    kw_write_int(out, len);
    return len < 0 ? KW_REPLY_DAMAGED : kw_written(out);
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct outcome *outcome = KW_CONTAINER(waiter, struct outcome, waiter);
    struct kw_waiter *to = outcome->to;
    KW_SCOPED_BUF(out);
    if (!kw_client_is_closed(
            outcome->client)) /* one that passed its output limit may be owed thousands more */
        reply = translate(outcome, &out, reply);
    free(outcome);
    kw_waiter_done(to, reply);
}

struct kw_waiter *kw_outcome_for(struct kw_client *client, const struct kw_call *call, bool by_get,
                                 struct kw_waiter *to)
{
    struct outcome *outcome = malloc(sizeof *outcome);
    if (!outcome)
        return NULL;
    *outcome = (struct outcome){.waiter.done = take_reply,
                                .to = kw_client_reply_slot(client, to),
                                .client = client,
                                .id = call->command->id,
                                .by_get = by_get};
    if (call->argc == 4 && kw_str_to_int(call->argv[2], &outcome->start) &&
        !kw_str_to_int(call->argv[3], &outcome->end))
        outcome->end = 0;
    return &outcome->waiter;
}
