/* Merges the INFO of a Cluster's primaries into that of one standalone server. */
#include "protocol/write.h"
#include "proxy/conn/cluster/fanout.h"
#include "proxy/conn/cluster/topology.h"

#include <stdio.h>

enum {
    MOST_DBS = 64
};

static const struct {
    const char *name, *value;
} overrides[] = {
    {"redis_mode", "standalone"},
    {"server_mode", "standalone"},
    {"cluster_enabled", "0"},
};

static const char *const summed[] = {
    "connected_clients",
    "blocked_clients",
    "used_memory",
    "used_memory_rss",
    "used_memory_peak",
    "maxmemory",
    "expired_keys",
    "evicted_keys",
    "keyspace_hits",
    "keyspace_misses",
    "total_commands_processed",
    "instantaneous_ops_per_sec",
};

static struct kw_str text_of(const struct kw_merger *merger, uint32_t part)
{
    return kw_value_of(merger->parts[part].reply).text;
}

/* What follows `name` and `equals` in a list of items. */
static struct kw_str value_in(struct kw_str list, char separator, struct kw_str name, char equals)
{
    while (list.len) {
        struct kw_str item = kw_str_cut(&list, separator);
        if (kw_str_equal(kw_str_cut(&item, equals), name))
            return kw_str_cut(&item, '\r');
    }
    return KW_STR("");
}

/* Of a field, or of one `item=` in it. */
static long long total(const struct kw_merger *merger, struct kw_str name, const char *item)
{
    long long sum = 0;
    for (uint32_t i = 0; i < merger->count; i++) {
        struct kw_str value = value_in(text_of(merger, i), '\n', name, ':');
        int64_t number;
        if (kw_str_to_int(item ? value_in(value, ',', kw_str_of(item), '=') : value, &number))
            sum += number;
    }
    return sum;
}

static void write_keyspace(const struct kw_merger *merger, struct kw_buf *out)
{
    for (int db = 0; db < MOST_DBS; db++) {
        char name[16];
        snprintf(name, sizeof name, "db%d", db);
        long long keys = total(merger, kw_str_of(name), "keys");
        if (keys)
            kw_buf_printf(out, "%s:keys=%lld,expires=%lld,avg_ttl=%lld\r\n", name, keys,
                          total(merger, kw_str_of(name), "expires"),
                          total(merger, kw_str_of(name), "avg_ttl") / merger->count);
    }
}

static bool write_changed(const struct kw_merger *merger, struct kw_str name, struct kw_buf *out)
{
    for (size_t i = 0; i < KW_COUNT(overrides); i++) {
        if (kw_str_is(name, overrides[i].name)) {
            kw_buf_printf(out, "%s:%s\r\n", overrides[i].name, overrides[i].value);
            return true;
        }
    }
    for (size_t i = 0; i < KW_COUNT(summed); i++) {
        char human[32];
        snprintf(human, sizeof human, "%s_human", summed[i]);
        if (kw_str_is(name, summed[i]))
            kw_buf_printf(out, "%s:%lld\r\n", summed[i], total(merger, name, NULL));
        else if (kw_str_is(name, human))
            kw_buf_printf(out, "%s:%.2fM\r\n", human,
                          (double)total(merger, kw_str_of(summed[i]), NULL) / (1024 * 1024));
        else
            continue;
        return true;
    }
    return false;
}

static void merge_info(struct kw_merger *merger, struct kw_buf *out)
{
    KW_SCOPED_BUF(merged);
    bool in_keyspace = false;
    for (struct kw_str text = text_of(merger, 0); text.len;) {
        struct kw_str ended = kw_str_cut(&text, '\n'), line = kw_str_cut(&ended, '\r'), rest = line;
        if ((in_keyspace && line.len) || write_changed(merger, kw_str_cut(&rest, ':'), &merged))
            continue;
        kw_buf_add(&merged, line);
        kw_buf_add(&merged, KW_STR("\r\n"));
        if ((in_keyspace = kw_str_is(line, "# Keyspace")))
            write_keyspace(merger, &merged);
    }
    kw_write_text(out, kw_client_resp(merger->client), kw_buf_str(&merged));
    out->failed |= merged.failed;
}

/* Libraries send INFO as they connect, so a dead node must not fail it. */
static bool is_asked(const struct kw_node *node)
{
    return node == node->worker->backend->primary ||
           (node->slots && kw_node_is_healthy(node->worker, node));
}

void kw_fanout_info(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct kw_merger *merger = kw_fanout_send(client, call, 0, is_asked, merge_info, to);
    if (merger)
        merger->skips_losses = true;
    kw_merger_sent(merger);
}
