/* Shared reads. The first of several identical reads in a batch leads: it goes to Redis for no
 * client, and each read follows it. A client follows only a leader that comes no earlier than its
 * own latest command, so it sees its own writes and never reads back in time. */
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/links/order.h"

enum {
    LEADERS = 1024,
    LONGEST_SHARED_READ = 4096,
    /* A reply is copied for each follower at once, where no pause of the link can come between. */
    MOST_SHARES_IF_LENT = 32
};

struct kw_leader {
    uint64_t batch; /* the entry is void once its link has another */
    struct kw_inflight *inflight;
    size_t offset; /* in that batch */
    uint32_t shares;
};

static bool leads(const struct kw_leader *leader, const struct kw_link *link,
                  const struct kw_client *client, struct kw_str read)
{
    return leader->batch == link->batch && leader->inflight->bytes == read.len &&
           (link->group < KW_GROUP_LENT || leader->shares < MOST_SHARES_IF_LENT) &&
           (!client->order.in_flight || leader->inflight->stamp >= client->order.stamp) &&
           !memcmp(kw_buf_str(&link->out).ptr + link->sealed + leader->offset, read.ptr, read.len);
}

static bool appoint(struct kw_leader *leader, struct kw_link *link, struct kw_str read, int slot,
                    uint32_t gap_us)
{
    struct kw_inflight *inflight = kw_buf_reserve(&link->out, read.len)
                                       ? kw_inflight_new(link->worker, NULL, NULL, read.len, 1)
                                       : NULL;
    if (!inflight)
        return false;
    gap_us = link->unsent ? KW_MIN(gap_us, link->gap_us) : gap_us;
    inflight->slot = slot;
    *leader = (struct kw_leader){link->batch, inflight, kw_buf_len(&link->out) - link->sealed, 0};
    kw_link_append(link, inflight, read.ptr);
    link->gap_us = gap_us;
    return true;
}

static void follow(struct kw_inflight *leader, struct kw_inflight *follower)
{
    follower->slot = leader->slot;
    *(leader->followers ? &leader->last_follower->next : &leader->followers) = follower;
    leader->last_follower = follower;
    kw_inflight_count(follower);
    follower->client->order.stamp = leader->stamp;
}

static bool share(struct kw_client *client, struct kw_str read, int slot, uint32_t gap_us,
                  struct kw_waiter *to)
{
    struct kw_worker *worker = client->worker;
    struct kw_backend *backend = worker->backend;
    struct kw_link *link = kw_order_link(client, slot, 0);
    if (!link ||
        (!backend->leaders && !(backend->leaders = calloc(LEADERS, sizeof(struct kw_leader)))))
        return false;
    struct kw_leader *leader = &backend->leaders[kw_hash(read) % LEADERS];
    bool led = leads(leader, link, client, read);
    bool direct = !backend->clustered && kw_client_takes_direct(client, to);
    struct kw_inflight *follower = led ? leader->inflight->last_follower : NULL;
    if (follower && direct && follower->client == client && !follower->waiter) {
        follower->replies++;
    } else {
        if (!(follower = kw_inflight_new(worker, client, NULL, read.len, 1)))
            return false;
        if (!led && !appoint(leader, link, read, slot, gap_us)) {
            kw_free_list_give(&worker->inflight_entries, follower);
            return false;
        }
        follower->waiter = direct ? NULL : kw_client_reply_slot(client, to);
        follow(leader->inflight, follower);
    }
    leader->shares++;
    if (direct)
        kw_client_expect(client);
    link->gap_us = KW_MIN(gap_us, link->gap_us);
    KW_METRIC(worker, shared_reads) += led;
    return true;
}

void kw_route_shared(struct kw_client *client, const struct kw_call *call, struct kw_str key,
                     uint32_t gap_us, struct kw_waiter *to)
{
    if (!kw_client_is_plain(client) || call->raw.len > LONGEST_SHARED_READ ||
        !share(client, call->raw, kw_backend_slot(client->worker, key), gap_us, to))
        kw_route(client, call, to);
}
