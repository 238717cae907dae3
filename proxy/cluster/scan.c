#include "protocol/write.h"
#include "proxy/cluster/fanout.h"
#include "proxy/session/transaction.h"

enum {
    RANK_BITS = 10,
    RANKS = 1 << RANK_BITS
};

/* Primaries are ranked by their lowest slot, which a failover leaves as it is. */
static struct kw_node *primary_ranked(const struct kw_worker *worker, uint32_t rank)
{
    struct kw_node *chosen = NULL;
    for (uint32_t i = 0; i <= rank; i++) {
        struct kw_node *next = NULL;
        for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
            if ((!chosen || node->first_slot > chosen->first_slot) &&
                (!next || node->first_slot < next->first_slot))
                next = node;
        if (!(chosen = next))
            break;
    }
    return chosen;
}

static void merge_page(struct kw_gather *gather, struct kw_buf *out)
{
    struct kw_str page = kw_value_of(gather->parts[0].reply).items;
    uint32_t rank = gather->extra[0];
    int64_t cursor;
    if (!kw_str_to_int(kw_value_next(&page).text, &cursor) || cursor < 0 ||
        cursor > INT64_MAX / RANKS) {
        kw_write_error(out,
                       "UNSUPPORTED This node's SCAN cursor is too large for keyweir to carry");
        return;
    }
    if (cursor)
        cursor = cursor * RANKS + rank;
    else if (rank + 1 < RANKS && primary_ranked(gather->client->worker, rank + 1))
        cursor = rank + 1;
    kw_write_array(out, 2);
    kw_write_bulk_int(out, cursor);
    kw_buf_add(out, page);
}

void kw_fanout_scan(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    int64_t cursor;
    struct kw_node *node = NULL;
    struct kw_str early = KW_STR("*2\r\n$1\r\n0\r\n*0\r\n");
    if (kw_transaction_is_queuing(client))
        early = KW_REPLY_SPANS_NODES;
    else if (!kw_str_to_int(call->argv[1], &cursor) || cursor < 0)
        early = KW_STR("-ERR invalid cursor\r\n");
    else if (!kw_fanout_has_map(client->worker))
        early = KW_REPLY_NO_MAP;
    else
        node = primary_ranked(client->worker, (uint32_t)(cursor % RANKS));
    if (!node) {
        kw_client_answer(client, to, early);
        return;
    }
    struct kw_gather *gather = kw_gather_new(client, to, 1, 1, merge_page);
    if (!gather)
        return;
    gather->extra[0] = (uint32_t)(cursor % RANKS);
    KW_SCOPED_BUF(out);
    kw_write_array(&out, call->argc);
    kw_write_bulk(&out, call->argv[0]);
    kw_write_bulk_int(&out, cursor / RANKS);
    for (uint32_t i = 2; i < call->argc; i++)
        kw_write_bulk(&out, call->argv[i]);
    struct kw_parcel parcel = {kw_buf_str(&out), 1, KW_NO_SLOT, node, KW_PARCEL_EVERY_SLOT};
    if (out.failed)
        kw_waiter_done(&gather->parts[0].waiter, KW_REPLY_NO_MEMORY);
    else
        kw_route_parcel(client, &parcel, &gather->parts[0].waiter);
    kw_gather_sent(gather);
}
