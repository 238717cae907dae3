/* An offload made of the replicas of the key's node that have caught up with the watch. */
#include "protocol/write.h"
#include "proxy/features/hotkeys/hot_key.h"

enum {
    LIST_EVERY_MS = 2000,
    PATIENCE_MS = 2000,
    AFTER_NONE_MS = 500
};

static void add_replica(struct kw_offload *offload, struct kw_node *node)
{
    for (uint32_t i = 0; i < offload->source_count; i++)
        if (offload->sources[i].node == node)
            return;
    if (!node || offload->source_count == KW_MOST_SOURCES)
        return;
    struct kw_hot_source *source = &offload->sources[offload->source_count];
    *source = (struct kw_hot_source){.node = node};
    kw_buf_add(&source->name, offload->watch.key);
    offload->source_count += !source->name.failed;
}

static void on_listed(struct kw_offload *offload, struct kw_str reply)
{
    struct kw_str info = kw_value_of(reply).text, host;
    if (kw_reply_is_error(reply) || !kw_offset_read(&offload->replicas.offset, info))
        return kw_offload_fail(offload, AFTER_NONE_MS, "INFO replication failed", reply);
    for (int port; kw_replica_next(&info, &host, &port);)
        add_replica(offload, kw_backend_find(offload->worker, host, port));
    if (offload->source_count)
        kw_offload_probe_sources(offload);
    else
        kw_offload_fail(offload, AFTER_NONE_MS, "the node has no replica", reply);
}

static void tick(struct kw_offload *offload)
{
    struct kw_replicas *replicas = &offload->replicas;
    uint64_t now_ms = kw_now_ms(offload->worker);
    if (!replicas->served_ms || kw_offload_serves(offload))
        replicas->served_ms = now_ms;
    if (now_ms > replicas->served_ms + PATIENCE_MS) {
        kw_offload_give_up(offload, AFTER_NONE_MS, "no replica is reachable and up to date");
    } else if (!replicas->listed_ms || now_ms > replicas->listed_ms + LIST_EVERY_MS) {
        replicas->listed_ms = now_ms;
        KW_SCOPED_BUF(command);
        KW_WRITE_COMMAND(&command, KW_STR("infO"), KW_STR("replication"));
        kw_offload_ask(offload, NULL, &command, 1, on_listed);
    }
}

const struct kw_offload_kind kw_replicas_kind = {.tick = tick,

                                                 .served = KW_METRIC_replica_reads};
