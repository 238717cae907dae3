#include "proxy/conn/links/batching.h"

#include "proxy/conn/links/inflight.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/runtime/socket.h"

#include <poll.h>
#include <unistd.h>

enum {
    /* A batch this large gains nothing by waiting, and Redis can start on it meanwhile. */
    FULL_BATCH = 32 * 1024,
    BULKY_REPLIES = 256 * 1024,
    CROWD = 12, /* in-flight entries on a link */
    CROWD_LINGERS_US = 2000,
    MOMENT_US = 200,
    ROUND_TRIPS_TO_DOUBT = 3,
    MOST_COMMANDS_A_US = 4, /* no Redis is faster */
    SHORTEST_SLEEP_US = 100,
    LONGEST_SLEEP_US = 750
};

static bool is_crowded(struct kw_link *link, uint64_t now_us)
{
    unsigned count = 0;
    for (const struct kw_inflight *each = link->first; each && count < CROWD; each = each->next)
        count++;
    if (count == CROWD)
        link->pace.crowded_until_us = now_us + CROWD_LINGERS_US;
    return now_us < link->pace.crowded_until_us;
}

/* Whether it goes behind commands that await replies. It never does once Redis is late: that is
 * busy, paused or gone, and what has not left can still go another way. Nor behind bulky replies,
 * whose link may have to be paused. */
static bool may_follow(struct kw_link *link)
{
    const struct kw_link_pace *pace = &link->pace;
    if (pace->heard_bytes >= BULKY_REPLIES)
        return false;
    uint64_t now_us = kw_clock_us();
    bool gathers = link->gap_us || is_crowded(link, now_us);
    if (!link->gap_us && now_us - pace->heard_us < ROUND_TRIPS_TO_DOUBT * pace->quickest_us &&
        (!gathers || now_us - pace->sent_us >= MOMENT_US))
        return true;
    if (gathers && link->use == KW_LINK_SHARED)
        link->worker->backend->holding = link;
    return false;
}

bool kw_batch_may_go(struct kw_link *link)
{
    bool full = kw_buf_len(&link->out) - link->sealed >= FULL_BATCH;
    if (!link->unsent || (kw_link_awaits(link) && !full && !may_follow(link)))
        return false;
    if (KW_LIKELY(!link->gap_us))
        return true;
    uint64_t now_us = kw_clock_us(), due_us = link->pace.sent_us + link->gap_us;
    if (now_us < due_us)
        kw_task_after(link->worker, &link->write, due_us - now_us);
    return now_us >= due_us;
}

void kw_batch_left(struct kw_link *link)
{
    struct kw_link_pace *pace = &link->pace;
    pace->sent_us = kw_clock_us();
    pace->heard_bytes = 0;
    link->worker->backend->latest = link;
    if (!kw_link_awaits(link)) {
        pace->heard_us = pace->sent_us;
        pace->timing = true;
    }
}

void kw_batch_heard(struct kw_link *link, size_t bytes)
{
    struct kw_link_pace *pace = &link->pace;
    uint64_t now_us = kw_clock_us(), waited_us = now_us - pace->heard_us;
    if (pace->timing && (!pace->quickest_us || waited_us < pace->quickest_us))
        pace->quickest_us = waited_us;
    pace->timing = false;
    pace->heard_us = now_us;
    pace->heard_bytes += bytes;
    link->worker->backend->latest = link;
}

/* How long Redis will be busy at least with what has left on the link. */
static uint64_t busy_us(const struct kw_link *link)
{
    uint64_t owed = 0, far = link->pace.quickest_us;
    for (const struct kw_inflight *each = link->first; each != link->unsent; each = each->next)
        if ((owed += each->replies) >= (LONGEST_SLEEP_US + far) * MOST_COMMANDS_A_US)
            return LONGEST_SLEEP_US;
    return KW_MAX(owed / MOST_COMMANDS_A_US, far) - far;
}

/* Redis answers a long queue in many small pieces. Waking for each gets none of it done sooner,
 * unless this thread is the one that is behind, or has other nodes to serve. */
static bool sleep_while_busy(struct kw_worker *worker, const struct kw_link *link)
{
    bool all_left = link && link->written == link->sealed;
    uint64_t span_us = all_left && !worker->backend->clustered ? busy_us(link) : 0;
    if (span_us < SHORTEST_SLEEP_US ||
        poll(&(struct pollfd){uv_backend_fd(&worker->loop), POLLIN, 0}, 1, 0))
        return false;
    usleep((useconds_t)span_us);
    return true;
}

void kw_batch_sleep(struct kw_worker *worker)
{
    struct kw_link *link = worker->backend->holding, *latest = worker->backend->latest;
    worker->backend->holding = worker->backend->latest = NULL;
    if (sleep_while_busy(worker, latest ? latest : link) || !link || !link->unsent ||
        !kw_link_awaits(link) || link->written < link->sealed)
        return;
    struct pollfd replies = {link->socket->fd, POLLIN, 0};
    ppoll(&replies, 1, &(struct timespec){.tv_nsec = MOMENT_US * 1000L}, NULL);
}
