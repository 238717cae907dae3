#include "proxy/conn/cluster/gather.h"

#include "protocol/write.h"

/* A part that was never sent does not make the whole command unsent. */
static struct kw_str first_error(const struct kw_gather *gather)
{
    struct kw_str error = KW_STR("");
    bool any_ran = false;
    for (uint32_t i = 0; i < gather->count; i++) {
        struct kw_str reply = gather->parts[i].reply;
        any_ran |= !kw_reply_is_error(reply) || kw_str_equal(reply, KW_REPLY_UNCERTAIN);
        if (kw_reply_is_error(reply) && (!error.len || kw_reply_is_loss(reply)))
            error = reply;
    }
    return any_ran && kw_reply_is_loss(error) ? KW_REPLY_UNCERTAIN : error;
}

static void leave_out_losses(struct kw_gather *gather)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < gather->count; i++)
        if (!kw_reply_is_loss(gather->parts[i].reply))
            gather->parts[kept++] = gather->parts[i];
    gather->count = KW_MAX(kept, 1U);
}

void kw_gather_sent(struct kw_gather *gather)
{
    if (!gather || --gather->pending)
        return;
    KW_SCOPED_BUF(out);
    struct kw_str reply = KW_REPLY_UNCERTAIN;
    if (!gather->replies.failed) {
        for (struct kw_gather_part *part = gather->parts; part < gather->parts + gather->count;
             part++)
            part->reply =
                (struct kw_str){kw_buf_str(&gather->replies).ptr + part->start, part->len};
        if (gather->spares_losses)
            leave_out_losses(gather);
        if (!(reply = first_error(gather)).len) {
            gather->merge(gather, &out);
            reply = out.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&out);
        }
    }
    kw_waiter_done(gather->to, reply);
    kw_buf_free(&gather->replies);
    free(gather);
}

static void on_part(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_gather_part *part = KW_CONTAINER(waiter, struct kw_gather_part, waiter);
    assert(!part->len && part->gather->pending);
    part->start = kw_buf_len(&part->gather->replies);
    part->len = reply.len;
    kw_buf_add(&part->gather->replies, reply);
    kw_gather_sent(part->gather);
}

struct kw_gather *kw_gather_new(struct kw_client *client, struct kw_waiter *to, uint32_t count,
                                uint32_t extra_count, kw_merge_fn *merge)
{
    struct kw_gather *gather = calloc(1, sizeof *gather + count * sizeof gather->parts[0] +
                                             extra_count * sizeof gather->extra[0]);
    if (!gather) {
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    gather->client = client;
    gather->to = kw_client_reply_slot(client, to);
    gather->merge = merge;
    gather->count = count;
    gather->pending = count + 1;
    gather->extra = (uint32_t *)(gather->parts + count);
    gather->extra_count = extra_count;
    for (uint32_t i = 0; i < count; i++)
        gather->parts[i] = (struct kw_gather_part){.waiter = {on_part}, .gather = gather};
    return gather;
}

void kw_merge_first(struct kw_gather *gather, struct kw_buf *out)
{
    kw_buf_add(out, gather->parts[0].reply);
}

static int64_t sum(const struct kw_gather *gather)
{
    int64_t total = 0;
    for (uint32_t i = 0; i < gather->count; i++)
        total += kw_value_of(gather->parts[i].reply).number;
    return total;
}

void kw_merge_sum(struct kw_gather *gather, struct kw_buf *out)
{
    kw_write_int(out, sum(gather));
}

static void open_arrays(struct kw_gather *gather)
{
    for (uint32_t i = 0; i < gather->count; i++)
        gather->parts[i].reply = kw_value_of(gather->parts[i].reply).items;
}

void kw_merge_arrays(struct kw_gather *gather, struct kw_buf *out)
{
    kw_write_array(out, (size_t)sum(gather));
    open_arrays(gather);
    for (uint32_t i = 0; i < gather->count; i++)
        kw_buf_add(out, gather->parts[i].reply);
}

void kw_merge_random(struct kw_gather *gather, struct kw_buf *out)
{
    struct kw_str chosen = gather->parts[0].reply;
    for (uint32_t i = 0, candidates = 0; i < gather->count; i++)
        if (kw_value_of(gather->parts[i].reply).type != '_' && !arc4random_uniform(++candidates))
            chosen = gather->parts[i].reply;
    kw_buf_add(out, chosen);
}

static void merge_each(struct kw_gather *gather, struct kw_buf *out, bool sums)
{
    int64_t count = kw_value_of(gather->parts[0].reply).number;
    kw_write_array(out, (size_t)count);
    open_arrays(gather);
    while (count--) {
        struct kw_value merged = kw_value_next(&gather->parts[0].reply);
        for (uint32_t i = 1; i < gather->count; i++) {
            int64_t number = kw_value_next(&gather->parts[i].reply).number;
            merged.number = sums ? merged.number + number : merged.number && number;
        }
        if (merged.type == ':')
            kw_write_int(out, merged.number);
        else
            kw_buf_add(out, merged.raw);
    }
}

void kw_merge_all_true(struct kw_gather *gather, struct kw_buf *out)
{
    merge_each(gather, out, false);
}

void kw_merge_sum_each(struct kw_gather *gather, struct kw_buf *out)
{
    merge_each(gather, out, true);
}

void kw_merge_in_key_order(struct kw_gather *gather, struct kw_buf *out)
{
    kw_buf_reserve(out, kw_buf_len(&gather->replies));
    kw_write_array(out, gather->extra_count);
    open_arrays(gather);
    for (uint32_t i = 0; i < gather->extra_count; i++) {
        struct kw_str element = kw_value_next(&gather->parts[gather->extra[i]].reply).raw;
        out->failed |= !element.len;
        kw_buf_add(out, element);
    }
}
