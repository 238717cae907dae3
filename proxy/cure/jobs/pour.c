#include "proxy/cure/jobs/pour.h"

#include "policy/heat/fence.h"
#include "proxy/net/socket.h"

static void forget_link(struct kw_link *link)
{
    ((struct kw_pour *)link->context)->link = NULL;
}

void kw_pour_close(struct kw_pour *pour)
{
    struct kw_link *link = pour->link;
    pour->link = NULL;
    if (link)
        kw_link_close(link);
    kw_buf_free(&pour->bytes);
}

/* For a moment Redis counts the value twice, and that must make it evict nothing. */
static void take_memory(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_pour *pour = KW_CONTAINER(waiter, struct kw_pour, waiter);
    if (pour->job->worker->stopping)
        return;
    struct kw_str info = kw_value_of(reply).text;
    int64_t cap = kw_info_number(info, "maxmemory"), used = kw_info_number(info, "used_memory");
    if (!used || (cap && used + 3 * (int64_t)pour->size > cap))
        kw_pour_close(pour);
    kw_job_sleep(pour->job, 0, pour->then);
}

void kw_pour_open(struct kw_pour *pour, struct kw_job *job, uint64_t size, kw_job_step *then)
{
    static const struct kw_link_owner owner = {.lost = forget_link};
    struct kw_node *node = kw_backend_node(job->worker, kw_backend_slot(job->worker, job->key));
    *pour = (struct kw_pour){.job = job, .size = size, .waiter.done = take_memory, .then = then};
    if ((pour->link = kw_link_open(kw_job_lane(job, 0), node, &owner, pour)))
        kw_link_send(pour->link, NULL, KW_STR("*2\r\n$4\r\nINFO\r\n$6\r\nmemory\r\n"), 1,
                     &pour->waiter);
    else
        kw_job_sleep(job, 0, then);
}

bool kw_pour_add(struct kw_pour *pour, struct kw_str key, struct kw_str piece)
{
    if (piece.len > pour->size - pour->added)
        return false;
    if (!pour->added && piece.len) {
        kw_write_array(&pour->bytes, 5);
        kw_write_word(&pour->bytes, "SET");
        kw_write_bulk(&pour->bytes, key);
        kw_write_header(&pour->bytes, '$', (int64_t)pour->size);
    }
    kw_buf_add(&pour->bytes, piece);
    pour->added += piece.len;
    return true;
}

static void fail(struct kw_pour *pour)
{
    kw_job_end(pour->job, KW_JOB_FAILED, "the connection to Redis was lost; nothing was restored");
}

/* The link has nothing of its own to write, and would keep these bytes until their reply. */
void kw_pour_flush(struct kw_pour *pour, kw_job_step *then)
{
    if (pour->bytes.failed)
        return kw_job_out_of_memory(pour->job);
    ssize_t put = pour->link ? kw_socket_write(pour->link->socket, kw_buf_str(&pour->bytes)) : -1;
    if (put < 0)
        return fail(pour);
    kw_buf_take(&pour->bytes, (size_t)put);
    uint64_t gap_ms = kw_pacer_gap_us(&pour->job->pacer, pour->job->pace) / 1000;
    kw_job_sleep(pour->job, kw_buf_len(&pour->bytes) ? 1 : gap_ms, then);
}

static void take_stored(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_pour *pour = KW_CONTAINER(waiter, struct kw_pour, waiter);
    if (pour->job->worker->stopping)
        return;
    kw_pour_close(pour);
    if (kw_reply_is_error(reply))
        kw_job_fail_with(pour->job, reply);
    else
        kw_job_sleep(pour->job, 0, pour->then);
}

void kw_pour_finish(struct kw_pour *pour, struct kw_str ttl_ms, kw_job_step *then)
{
    kw_buf_add(&pour->bytes, KW_STR("\r\n"));
    kw_write_word(&pour->bytes, "PX");
    kw_write_bulk(&pour->bytes, ttl_ms);
    if (pour->added < pour->size)
        return kw_job_end(pour->job, KW_JOB_FAILED, "the value is shorter than its SIZE");
    if (!pour->link || pour->bytes.failed)
        return fail(pour);
    pour->waiter.done = take_stored;
    pour->then = then;
    kw_link_send(pour->link, NULL, kw_buf_str(&pour->bytes), 1, &pour->waiter);
}
