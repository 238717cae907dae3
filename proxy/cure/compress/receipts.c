/* Where the catalog is lost or out of reach, a flush or a swap can leave envelopes that another
 * proxy does not know of. So the reply to whatever may have done that waits until every proxy has
 * read the registry again. */
#include "protocol/write.h"
#include "proxy/cure/compress/compress.h"

enum {
    MARGIN_MS = 50
};

struct receipt {
    struct kw_waiter waiter, *to;
    struct kw_task late;
    struct kw_worker *worker;
    uint32_t db;
    struct kw_buf key, reply;
};

static void answer(struct kw_task *task)
{
    struct receipt *receipt = KW_CONTAINER(task, struct receipt, late);
    kw_waiter_done(receipt->to,
                   receipt->reply.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&receipt->reply));
    kw_buf_free(&receipt->key);
    kw_buf_free(&receipt->reply);
    free(receipt);
}

static void answer_after_lease(struct receipt *receipt)
{
    if (receipt->worker->stopping)
        answer(&receipt->late);
    else
        kw_task_after(receipt->worker, &receipt->late, 1000 * (KW_LEASE_MS + MARGIN_MS));
}

static void take_listing(struct kw_waiter *waiter, struct kw_str reply)
{
    struct receipt *receipt = KW_CONTAINER(waiter, struct receipt, waiter);
    if (!kw_str_equal(reply, KW_STR(":0\r\n")))
        return answer(&receipt->late);
    kw_coverage_restore(receipt->worker, receipt->db, kw_buf_str(&receipt->key));
    answer_after_lease(receipt);
}

static void take_write(struct kw_waiter *waiter, struct kw_str reply)
{
    struct receipt *receipt = KW_CONTAINER(waiter, struct receipt, waiter);
    kw_buf_add(&receipt->reply, reply);
    waiter->done = take_listing;
    if (kw_reply_is_error(reply))
        answer(&receipt->late);
    else
        kw_coverage_ask(receipt->worker, receipt->db, kw_buf_str(&receipt->key), waiter);
}

static void take_swap(struct kw_waiter *waiter, struct kw_str reply)
{
    struct receipt *receipt = KW_CONTAINER(waiter, struct receipt, waiter);
    kw_buf_add(&receipt->reply, reply);
    if (kw_reply_is_error(reply))
        answer(&receipt->late);
    else
        answer_after_lease(receipt);
}

struct kw_waiter *kw_receipt_for(struct kw_client *client, const struct kw_str *key,
                                 struct kw_waiter *to)
{
    struct receipt *receipt = malloc(sizeof *receipt);
    if (!receipt)
        return to;
    *receipt = (struct receipt){.waiter.done = key ? take_write : take_swap,
                                .to = kw_client_place(client, to),
                                .late.run = answer,
                                .worker = client->worker,
                                .db = client->db};
    if (key)
        kw_buf_add(&receipt->key, *key);
    return &receipt->waiter;
}
