/* Gathers the replies to the parts of a command, and makes them into one. */
#include "protocol/write.h"
#include "proxy/conn/cluster/fanout.h"

/* A part that was never sent does not make the whole command unsent. */
static struct kw_str first_error(const struct kw_merger *merger)
{
    struct kw_str error = KW_STR("");
    bool any_ran = false;
    for (uint32_t i = 0; i < merger->count; i++) {
        struct kw_str reply = merger->parts[i].reply;
        any_ran |= !kw_reply_is_error(reply) || kw_str_equal(reply, KW_REPLY_UNCERTAIN);
        if (kw_reply_is_error(reply) && (!error.len || kw_reply_is_loss(reply)))
            error = reply;
    }
    return any_ran && kw_reply_is_loss(error) ? KW_REPLY_UNCERTAIN : error;
}

static void leave_out_losses(struct kw_merger *merger)
{
    uint32_t kept = 0;
    for (uint32_t i = 0; i < merger->count; i++)
        if (!kw_reply_is_loss(merger->parts[i].reply))
            merger->parts[kept++] = merger->parts[i];
    merger->count = KW_MAX(kept, 1U);
}

void kw_merger_sent(struct kw_merger *merger)
{
    if (!merger || --merger->pending)
        return;
    KW_SCOPED_BUF(out);
    struct kw_str reply = KW_REPLY_UNCERTAIN;
    if (!merger->replies.failed) {
        for (struct kw_merger_part *part = merger->parts; part < merger->parts + merger->count;
             part++)
            part->reply =
                (struct kw_str){kw_buf_str(&merger->replies).ptr + part->start, part->len};
        if (merger->skips_losses)
            leave_out_losses(merger);
        if (!(reply = first_error(merger)).len) {
            merger->merge(merger, &out);
            reply = out.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&out);
        }
    }
    kw_waiter_done(merger->to, reply);
    kw_buf_free(&merger->replies);
    free(merger);
}

static void on_part(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_merger_part *part = KW_CONTAINER(waiter, struct kw_merger_part, waiter);
    assert(!part->len && part->merger->pending);
    part->start = kw_buf_len(&part->merger->replies);
    part->len = reply.len;
    kw_buf_add(&part->merger->replies, reply);
    kw_merger_sent(part->merger);
}

struct kw_merger *kw_merger_new(struct kw_client *client, struct kw_waiter *to, uint32_t count,
                                uint32_t extra_count, kw_merge_fn *merge)
{
    struct kw_merger *merger = calloc(1, sizeof *merger + count * sizeof merger->parts[0] +
                                             extra_count * sizeof merger->extra[0]);
    if (!merger) {
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
        return NULL;
    }
    merger->client = client;
    merger->to = kw_client_reply_slot(client, to);
    merger->merge = merge;
    merger->count = count;
    merger->pending = count + 1;
    merger->extra = (uint32_t *)(merger->parts + count);
    merger->extra_count = extra_count;
    for (uint32_t i = 0; i < count; i++)
        merger->parts[i] = (struct kw_merger_part){.waiter = {on_part}, .merger = merger};
    return merger;
}

void kw_merge_first(struct kw_merger *merger, struct kw_buf *out)
{
    kw_buf_add(out, merger->parts[0].reply);
}

static int64_t sum(const struct kw_merger *merger)
{
    int64_t total = 0;
    for (uint32_t i = 0; i < merger->count; i++)
        total += kw_value_of(merger->parts[i].reply).number;
    return total;
}

void kw_merge_sum(struct kw_merger *merger, struct kw_buf *out)
{
    kw_write_int(out, sum(merger));
}

static void open_arrays(struct kw_merger *merger)
{
    for (uint32_t i = 0; i < merger->count; i++)
        merger->parts[i].reply = kw_value_of(merger->parts[i].reply).items;
}

void kw_merge_arrays(struct kw_merger *merger, struct kw_buf *out)
{
    kw_write_array(out, (size_t)sum(merger));
    open_arrays(merger);
    for (uint32_t i = 0; i < merger->count; i++)
        kw_buf_add(out, merger->parts[i].reply);
}

void kw_merge_random(struct kw_merger *merger, struct kw_buf *out)
{
    struct kw_str chosen = merger->parts[0].reply;
    for (uint32_t i = 0, candidates = 0; i < merger->count; i++)
        if (kw_value_of(merger->parts[i].reply).type != '_' && !arc4random_uniform(++candidates))
            chosen = merger->parts[i].reply;
    kw_buf_add(out, chosen);
}

static void merge_each(struct kw_merger *merger, struct kw_buf *out, bool sums)
{
    int64_t count = kw_value_of(merger->parts[0].reply).number;
    kw_write_array(out, (size_t)count);
    open_arrays(merger);
    while (count--) {
        struct kw_value merged = kw_value_next(&merger->parts[0].reply);
        for (uint32_t i = 1; i < merger->count; i++) {
            int64_t number = kw_value_next(&merger->parts[i].reply).number;
            merged.number = sums ? merged.number + number : merged.number && number;
        }
        if (merged.type == ':')
            kw_write_int(out, merged.number);
        else
            kw_buf_add(out, merged.raw);
    }
}

void kw_merge_all_true(struct kw_merger *merger, struct kw_buf *out)
{
    merge_each(merger, out, false);
}

void kw_merge_sum_each(struct kw_merger *merger, struct kw_buf *out)
{
    merge_each(merger, out, true);
}

void kw_merge_in_key_order(struct kw_merger *merger, struct kw_buf *out)
{
    kw_buf_reserve(out, kw_buf_len(&merger->replies));
    kw_write_array(out, merger->extra_count);
    open_arrays(merger);
    for (uint32_t i = 0; i < merger->extra_count; i++) {
        struct kw_str element = kw_value_next(&merger->parts[merger->extra[i]].reply).raw;
        out->failed |= !element.len;
        kw_buf_add(out, element);
    }
}
