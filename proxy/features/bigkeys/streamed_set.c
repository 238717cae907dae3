#include "proxy/features/bigkeys/streamed_set.h"

#include "protocol/info.h"
#include "proxy/runtime/socket.h"

/* Redis copies a command whole to propagate it, which stalls the append-only file ten times as long
 * as APPEND does, and overflows a replica's buffer. And for a moment it counts the value twice,
 * which must not cause eviction. */
bool kw_streamed_set_suits(struct kw_str info, uint64_t size)
{
    int64_t cap = kw_info_number(info, "maxmemory"), used = kw_info_number(info, "used_memory");
    return used && !kw_info_number(info, "aof_enabled") &&
           !kw_info_number(info, "repl_backlog_active") &&
           (!cap || used + 3 * (int64_t)size <= cap);
}

bool kw_streamed_set_add(struct kw_streamed_set *set, struct kw_str key, struct kw_str piece)
{
    if (piece.len > set->size - set->added)
        return false;
    if (!set->added && piece.len) {
        kw_write_array(&set->bytes, 5);
        kw_write_word(&set->bytes, "SET");
        kw_write_bulk(&set->bytes, key);
        kw_write_header(&set->bytes, '$', (int64_t)set->size);
    }
    kw_buf_add(&set->bytes, piece);
    set->added += piece.len;
    return true;
}

/* Writes straight to the socket: the link is idle, and would keep the bytes until their reply. */
void kw_streamed_set_flush(struct kw_streamed_set *set, struct kw_job *job, kw_job_step *then)
{
    if (set->bytes.failed)
        return kw_job_out_of_memory(job);
    ssize_t put = job->link ? kw_socket_write(job->link->socket, kw_buf_str(&set->bytes)) : -1;
    if (put < 0)
        return kw_job_end(job, KW_JOB_FAILED,
                          "the connection to Redis was lost; nothing was restored");
    kw_buf_take(&set->bytes, (size_t)put);
    uint64_t gap_ms = kw_pacer_gap_us(&job->pacer, job->pace) / 1000;
    kw_job_sleep(job, kw_buf_len(&set->bytes) ? 1 : gap_ms, then);
}

void kw_streamed_set_finish(struct kw_streamed_set *set, struct kw_job *job, struct kw_str ttl_ms,
                            kw_job_step *then)
{
    if (set->added < set->size)
        return kw_job_end(job, KW_JOB_FAILED, "the value is shorter than its SIZE");
    struct kw_buf *out = kw_job_request(job);
    kw_buf_add(out, KW_STR("\r\n"));
    kw_write_word(out, "PX");
    kw_write_bulk(out, ttl_ms);
    kw_job_send_on_link(job, 1, 0, then);
}
