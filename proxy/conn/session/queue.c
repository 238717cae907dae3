#include "proxy/conn/session/queue.h"

#include "protocol/write.h"
#include "proxy/conn/clients/replies.h"

static void assemble(struct kw_transaction *transaction)
{
    struct kw_buf *out = &transaction->bytes;
    size_t count = 0;
    for (const struct kw_queued *each = transaction->first; each; each = each->next)
        count += !each->left_out;
    kw_buf_clear(out);
    kw_write_array(out, count);
    for (struct kw_queued *each = transaction->first; each; each = each->next) {
        if (!each->left_out)
            kw_buf_add(out, kw_written(&each->reply));
        kw_buf_free(&each->reply);
    }
    kw_waiter_done(transaction->to, out->failed ? KW_REPLY_UNCERTAIN : kw_buf_str(out));
}

void kw_queue_unref(struct kw_transaction *transaction)
{
    struct kw_client *client = transaction->client;
    assert(transaction->refs && client->refs);
    if (--transaction->refs)
        return;
    assert(client->transaction != transaction);
    if (transaction->runs)
        assemble(transaction);
    for (struct kw_queued *each = transaction->first, *next; each; each = next) {
        assert(each->answered && !each->reply_slot);
        next = each->next;
        kw_buf_free(&each->reply);
        free(each);
    }
    if (transaction->holds)
        kw_client_release(client);
    kw_buf_free(&transaction->bytes);
    free(transaction->parts);
    free(transaction);
    client->refs--;
    kw_client_progress(client);
}

bool kw_queue_add_part(struct kw_transaction *transaction, struct kw_str bytes,
                       struct kw_waiter *waiter, struct kw_queued *of)
{
    if (transaction->part_count == transaction->part_room) {
        uint32_t room = KW_MAX(transaction->part_room * 2, 16U);
        struct kw_part *parts = reallocarray(transaction->parts, room, sizeof *parts);
        if (!parts)
            return false;
        transaction->parts = parts;
        transaction->part_room = room;
    }
    kw_buf_add(&transaction->bytes, bytes);
    if (transaction->bytes.failed)
        return false;
    transaction->parts[transaction->part_count++] = (struct kw_part){waiter, of, of};
    if (of) {
        transaction->rewritten |= waiter != &of->result;
        of->parts++;
        of->unconfirmed_parts++;
    }
    return true;
}

static void answer_once(struct kw_waiter **waiter, struct kw_str reply)
{
    struct kw_waiter *once = *waiter;
    *waiter = NULL;
    if (once)
        kw_waiter_done(once, reply);
}

static void on_result(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_queued *queued = KW_CONTAINER(waiter, struct kw_queued, result);
    assert(!queued->answered);
    queued->answered = true;
    kw_buf_add(&queued->reply, reply);
    if (queued->ran)
        answer_once(&queued->reply_slot, reply);
    kw_queue_unref(queued->transaction);
}

struct kw_queued *kw_queue_add_command(struct kw_transaction *transaction)
{
    struct kw_queued *queued = malloc(sizeof *queued);
    if (!queued)
        return NULL;
    *queued = (struct kw_queued){.result = {on_result},
                                 .transaction = transaction,
                                 .reply_slot = kw_client_reply_slot(transaction->client, NULL)};
    *(transaction->first ? &transaction->last->next : &transaction->first) = queued;
    transaction->last = queued;
    transaction->length++;
    transaction->refs++;
    return queued;
}

void kw_queue_confirm(struct kw_transaction *transaction, struct kw_str reply)
{
    assert(transaction->confirmed_parts < transaction->part_count);
    struct kw_part *part = &transaction->parts[transaction->confirmed_parts++];
    if (!part->of) {
        answer_once(&part->waiter, reply);
        return;
    }
    bool refused = !kw_str_equal(reply, KW_REPLY_QUEUED);
    bool ran = refused && !kw_reply_is_error(reply);
    for (struct kw_queued *each = part->of; each != part->last_of->next; each = each->next) {
        each->left_out |= refused;
        each->ran |= ran;
        if (ran && each->answered)
            answer_once(&each->reply_slot, kw_written(&each->reply));
        else if (!ran && (refused || !--each->unconfirmed_parts))
            answer_once(&each->reply_slot, reply);
    }
    if (refused)
        answer_once(&part->waiter, ran ? reply : KW_REPLY_ABORTED);
}

void kw_queue_distribute(struct kw_transaction *transaction, struct kw_value elements)
{
    transaction->runs = true;
    for (uint32_t i = 1; i < transaction->part_count; i++) {
        if (!transaction->parts[i].waiter)
            continue;
        struct kw_str element = kw_value_next(&elements.items).raw;
        answer_once(&transaction->parts[i].waiter, element.len ? element : KW_REPLY_UNCERTAIN);
    }
}

void kw_queue_cancel(struct kw_transaction *transaction, struct kw_str error)
{
    while (transaction->confirmed_parts < transaction->part_count)
        kw_queue_confirm(transaction, error);
    for (uint32_t i = 1; i < transaction->part_count; i++)
        answer_once(&transaction->parts[i].waiter,
                    transaction->rewritten ? KW_REPLY_ABORTED : KW_STR(""));
}
