#include "proxy/conn/cluster/redirect.h"

#include "protocol/slot.h"
#include "protocol/write.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/order.h"

enum {
    SETTLE_MS = 30 * 1000, /* for a slot to finish moving */
    BLOCKED_MS = 200,      /* a redirect this late ends a wait, and is a new matter */
    AGAIN_US = 2000,
    SLOWEST_AGAIN_US = 50 * 1000
};

static bool is_redirect(struct kw_str reply)
{
    return kw_reply_has_code(reply, "MOVED") || kw_reply_has_code(reply, "ASK") ||
           kw_str_starts(reply, KW_STR("-TRYAGAIN Multiple keys request")) ||
           kw_str_starts(reply, KW_STR("-CLUSTERDOWN The cluster is down")) ||
           kw_str_starts(reply, KW_STR("-CLUSTERDOWN Hash slot not served"));
}

struct kw_str kw_redirect_find(struct kw_str replies)
{
    /* After a MULTI that was refused, the commands ran one by one. */
    if (kw_reply_has_code(replies, "NOPERM"))
        return KW_STR("");
    for (struct kw_value reply; (reply = kw_value_next(&replies)).type;)
        if (is_redirect(reply.raw))
            return reply.raw;
    return KW_STR("");
}

/* Gets Redis itself to say where a slot is, which makes that node a known one. */
static void probe(struct kw_link *link, int slot)
{
    KW_SCOPED_BUF(name);
    KW_SCOPED_BUF(out);
    kw_buf_add(&name, KW_STR(KW_HIDDEN_MARK "where"));
    if (!kw_name_pin(&name, (uint16_t)slot))
        return;
    KW_WRITE_COMMAND(&out, KW_STR("EXISTS"), kw_buf_str(&name));
    if (!out.failed)
        kw_route_as(kw_pool_for_chores(link->pool->login),
                    &(struct kw_backend_request){kw_buf_str(&out), .slot = slot}, &kw_ignore);
}

/* A script can return any error, so a script's redirect may neither change the map nor name a new
 * host, to which the proxy would then send passwords. Returns false if it is not about this entry.
 */
static bool follow_redirect(struct kw_link *link, struct kw_inflight *inflight, struct kw_str error)
{
    struct kw_worker *worker = link->worker;
    struct kw_str words = kw_value_of(error).text;
    bool moved = kw_str_is(kw_str_cut(&words, ' '), "MOVED");
    bool trusted = !(inflight->flags & KW_SEND_SCRIPT);
    int64_t slot, port;
    if (!kw_str_to_int(kw_str_cut(&words, ' '), &slot) || slot < 0 || slot >= KW_SLOTS ||
        (slot != inflight->slot && (inflight->slot >= 0 || !trusted)))
        return false;
    const char *colon = words.len ? memrchr(words.ptr, ':', words.len) : NULL;
    struct kw_str host = {words.ptr, colon ? (size_t)(colon - words.ptr) : 0};
    if (!colon || !kw_str_to_int(kw_str_skip(words, host.len + 1), &port))
        return false;
    struct kw_node *node = kw_topology_node(worker, link->node, host, port, trusted);
    inflight->slot = (int)slot;
    inflight->node = moved && trusted ? NULL : node;
    if (!moved)
        inflight->flags |= KW_INFLIGHT_ASKED | (node ? KW_SEND_ASKING : 0);
    if (node && moved && trusted)
        kw_topology_move(worker, inflight->slot, node);
    else if (!trusted && (moved || !node))
        probe(link, inflight->slot);
    return true;
}

bool kw_redirect(struct kw_link *link, struct kw_inflight *inflight, struct kw_str replies)
{
    struct kw_worker *worker = link->worker;
    bool plain = inflight->commands == 1 && !kw_reply_is_error(replies);
    struct kw_str error = KW_LIKELY(plain) ? KW_STR("") : kw_redirect_find(replies);
    if (KW_LIKELY(!error.len)) {
        kw_order_ran(inflight);
        return false;
    }
    bool down = kw_reply_has_code(error, "CLUSTERDOWN"),
         again = kw_reply_has_code(error, "TRYAGAIN");
    if (down || kw_reply_has_code(error, "MOVED"))
        kw_topology_doubt(worker, NULL);
    if (inflight->flags & (KW_INFLIGHT_PINNED | KW_INFLIGHT_FIXED) || worker->stopping ||
        (!inflight->waiter && !inflight->followers))
        return false;

    bool was_blocked =
        inflight->flags & KW_SEND_BLOCKS && kw_now_ms(worker) - inflight->began_ms >= BLOCKED_MS;
    bool first_time = !(inflight->flags & KW_INFLIGHT_REDIRECTED) || was_blocked;
    if (first_time)
        inflight->redirected_ms = kw_now_ms(worker);
    uint64_t waited_ms = kw_now_ms(worker) - inflight->redirected_ms;
    if (down && waited_ms >= worker->config->backend.connect_timeout)
        return false;
    if (!down && waited_ms >= SETTLE_MS) { /* a client knows of no Cluster, so gets no redirect */
        kw_inflight_uncount(inflight);
        kw_inflight_finish(
            worker, inflight,
            KW_STR("-TRYAGAIN The key's slot has been moving for 30 s; nothing was written\r\n"));
        return true;
    }
    inflight->node = NULL;
    inflight->flags &= ~(uint32_t)(KW_SEND_ASKING | KW_INFLIGHT_ASKED);
    if (!down && !again && !follow_redirect(link, inflight, error))
        return false;
    inflight->flags |= KW_INFLIGHT_REDIRECTED;
    KW_METRIC(worker, redirects)++;
    uint64_t delay_us = KW_MIN(AGAIN_US + waited_ms * 1000 / 4, (uint64_t)SLOWEST_AGAIN_US);
    kw_order_take_back(link, inflight, kw_buf_str(&link->out).ptr,
                       first_time && !down && !again ? 0 : delay_us);
    return true;
}
