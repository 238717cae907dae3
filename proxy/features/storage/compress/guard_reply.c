/* Makes a guarded command's reply from that of what was sent in its place. */
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"

struct guarded_reply {
    struct kw_observer observer;
    enum kw_command_id id;
    bool by_get;
    int64_t start, end; /* of a GETRANGE */
};

/* Answers STRLEN or GETRANGE from the value, as a bulk string or nil. */
static struct kw_str part_of(const struct guarded_reply *guarded, struct kw_buf *out,
                             struct kw_str whole)
{
    struct kw_str value = kw_value_of(whole).text;
    if (kw_reply_is_error(whole))
        kw_buf_add(out, whole);
    else if (guarded->id == KW_CMD_STRLEN)
        kw_write_int(out, (int64_t)value.len);
    else
        kw_write_bulk(out, kw_value_range(value, guarded->start, guarded->end));
    return kw_written(out);
}

static struct kw_str translate(struct kw_observer *observer, struct kw_str reply,
                               struct kw_buf *out)
{
    const struct guarded_reply *guarded = (struct guarded_reply *)observer;
    /* A client that passed its output limit may be owed thousands more. */
    if (kw_client_is_closed(observer->client))
        return reply;
    if (guarded->by_get)
        return part_of(guarded, out, reply);
    if (kw_str_starts(reply, KW_STR("-UNSUPPORTED compressed")))
        return KW_REPLY_COMPRESSED;
    struct kw_value parts = kw_value_of(reply);
    bool is_range = guarded->id == KW_CMD_GETRANGE || guarded->id == KW_CMD_SUBSTR;
    if (parts.type != '*' || (guarded->id != KW_CMD_STRLEN && !is_range))
        return reply;
    struct kw_str stored = kw_value_next(&parts.items).text;
    if (is_range) {
        KW_SCOPED_BUF(opened);
        struct kw_str error = kw_inflate_into(observer->client->worker, &opened, stored);
        return error.len ? error : part_of(guarded, out, kw_written(&opened));
    }
    int64_t len = kw_envelope_length(stored, (size_t)kw_value_next(&parts.items).number);
    kw_write_int(out, len);
    return len < 0 ? KW_REPLY_DAMAGED : kw_written(out);
}

bool kw_guard_observe(struct kw_request *request, bool by_get)
{
    const struct kw_call *call = request->call;
    struct guarded_reply *guarded = kw_request_observe(request, sizeof *guarded, translate);
    if (!guarded)
        return false;
    guarded->id = call->command->id;
    guarded->by_get = by_get;
    if (call->argc == 4 && kw_str_to_int(call->argv[2], &guarded->start) &&
        !kw_str_to_int(call->argv[3], &guarded->end))
        guarded->end = 0;
    return true;
}
