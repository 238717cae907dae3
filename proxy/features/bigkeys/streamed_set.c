#include "proxy/features/bigkeys/streamed_set.h"

#include "protocol/info.h"
#include "proxy/runtime/socket.h"

/* A command that is passed on is copied whole: that stalls the append-only file for ten times as
 * long as APPEND does, and overflows a replica's buffer. And for a moment Redis counts the value
 * twice, which must make it evict nothing. */
bool kw_streamed_set_suits(struct kw_str info, uint64_t size)
{
    int64_t cap = kw_info_number(info, "maxmemory"), used = kw_info_number(info, "used_memory");
    return used && !kw_info_number(info, "aof_enabled") &&
           !kw_info_number(info, "repl_backlog_active") &&
           (!cap || used + 3 * (int64_t)size <= cap);
}

bool kw_streamed_set_add(struct kw_streamed_set *pour, struct kw_str key, struct kw_str piece)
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

/* The link has nothing of its own to write, and would keep these bytes until their reply. */
void kw_streamed_set_flush(struct kw_streamed_set *pour, struct kw_job *job, kw_job_step *then)
{
    if (pour->bytes.failed)
        return kw_job_out_of_memory(job);
    ssize_t put = job->link ? kw_socket_write(job->link->socket, kw_buf_str(&pour->bytes)) : -1;
    if (put < 0)
        return kw_job_end(job, KW_JOB_FAILED,
                          "the connection to Redis was lost; nothing was restored");
    kw_buf_take(&pour->bytes, (size_t)put);
    uint64_t gap_ms = kw_pacer_gap_us(&job->pacer, job->pace) / 1000;
    kw_job_sleep(job, kw_buf_len(&pour->bytes) ? 1 : gap_ms, then);
}

void kw_streamed_set_finish(struct kw_streamed_set *pour, struct kw_job *job, struct kw_str ttl_ms,
                            kw_job_step *then)
{
    if (pour->added < pour->size)
        return kw_job_end(job, KW_JOB_FAILED, "the value is shorter than its SIZE");
    struct kw_buf *out = kw_job_request(job);
    kw_buf_add(out, KW_STR("\r\n"));
    kw_write_word(out, "PX");
    kw_write_bulk(out, ttl_ms);
    kw_job_send_on_link(job, 1, 0, then);
}
