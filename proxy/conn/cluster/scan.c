/* SCAN over a Cluster: one primary after another, with the position kept in the cursor. */
#include "protocol/write.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/session/transaction.h"

#include <zlib.h>

/* A cursor, from its low bits up: a primary's rank, a checksum of the ranking, the node's cursor.
 */
enum {
    RANKS = 1 << 10,
    CHECKSUMS = 1 << 8,
    PREFIXES = RANKS * CHECKSUMS
};

/* Primaries are ranked by name, which moving slots leaves as it is. */
static struct kw_node *primary_ranked(const struct kw_worker *worker, uint32_t rank)
{
    struct kw_node *chosen = NULL;
    for (uint32_t i = 0; i <= rank; i++) {
        struct kw_node *next = NULL;
        for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
            if ((!chosen || strcmp(node->name, chosen->name) > 0) &&
                (!next || strcmp(node->name, next->name) < 0))
                next = node;
        if (!(chosen = next))
            break;
    }
    return chosen;
}

/* The same in every proxy. When it changes, ranks and cursors mean something else, so the scan
 * starts again: SCAN may repeat keys, but not skip them. */
static uint32_t ranking_checksum(const struct kw_worker *worker)
{
    uLong sum = 0;
    for (struct kw_node *node = NULL; (node = kw_backend_next_primary(worker, node));)
        sum += crc32_z(0, (const Bytef *)node->name, strlen(node->name));
    return (uint32_t)(sum % CHECKSUMS);
}

static void merge_page(struct kw_merger *merger, struct kw_buf *out)
{
    struct kw_str page = kw_value_of(merger->parts[0].reply).items;
    uint32_t prefix = merger->extra[0], rank = prefix % RANKS;
    int64_t cursor;
    if (!kw_str_to_int(kw_value_next(&page).text, &cursor) || cursor < 0 ||
        cursor > INT64_MAX / PREFIXES - 1) {
        kw_write_error(out,
                       "UNSUPPORTED This node's SCAN cursor is too large for keyweir to carry");
        return;
    }
    if (cursor)
        cursor = cursor * PREFIXES + prefix;
    else if (rank + 1 < RANKS && primary_ranked(merger->client->worker, rank + 1))
        cursor = prefix + 1;
    kw_write_array(out, 2);
    kw_write_bulk_int(out, cursor);
    kw_buf_add(out, page);
}

static struct kw_node *node_of_cursor(const struct kw_worker *worker, int64_t *cursor)
{
    int64_t checksum = ranking_checksum(worker);
    if (*cursor / RANKS % CHECKSUMS != checksum)
        *cursor = checksum * RANKS;
    return primary_ranked(worker, (uint32_t)(*cursor % RANKS));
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
        node = node_of_cursor(client->worker, &cursor);
    if (!node) {
        kw_client_answer(client, to, early);
        return;
    }
    struct kw_merger *merger = kw_merger_new(client, to, 1, 1, merge_page);
    if (!merger)
        return;
    merger->extra[0] = (uint32_t)(cursor % PREFIXES);
    KW_SCOPED_BUF(out);
    kw_write_array(&out, call->argc);
    kw_write_bulk(&out, call->argv[0]);
    kw_write_bulk_int(&out, cursor / PREFIXES);
    for (uint32_t i = 2; i < call->argc; i++)
        kw_write_bulk(&out, call->argv[i]);
    struct kw_backend_request outbound = {kw_buf_str(&out), 1, KW_NO_SLOT, node,
                                          KW_SEND_EVERY_SLOT};
    if (out.failed)
        kw_waiter_done(&merger->parts[0].waiter, KW_REPLY_NO_MEMORY);
    else
        kw_route_outbound(client, &outbound, &merger->parts[0].waiter);
    kw_merger_sent(merger);
}
