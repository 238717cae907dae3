/* A stand-in made of the replicas of the key's node that have caught up with the watch. */
#include "protocol/write.h"
#include "proxy/features/hotkeys/relief.h"

enum {
    LIST_EVERY_MS = 2000,
    PATIENCE_MS = 2000,
    AFTER_NONE_MS = 500
};

static void add_replica(struct kw_standin *standin, struct kw_node *node)
{
    for (uint32_t i = 0; i < standin->source_count; i++)
        if (standin->sources[i].node == node)
            return;
    if (!node || standin->source_count == KW_MOST_SOURCES)
        return;
    struct kw_hot_source *source = &standin->sources[standin->source_count];
    *source = (struct kw_hot_source){.node = node};
    kw_buf_add(&source->name, standin->watch.key);
    standin->source_count += !source->name.failed;
}

static void on_listed(struct kw_standin *standin, struct kw_str reply, uint32_t tag KW_UNUSED)
{
    struct kw_str info = kw_value_of(reply).text, host;
    if (kw_reply_is_error(reply) || !kw_offset_read(&standin->replicas.offset, info)) {
        kw_standin_give_up(standin, AFTER_NONE_MS, "INFO replication failed", reply);
        return;
    }
    for (int port; kw_replica_next(&info, &host, &port);)
        add_replica(standin, kw_backend_find(standin->worker, host, port));
    if (standin->source_count)
        kw_standin_probe_sources(standin);
    else
        kw_standin_give_up(standin, AFTER_NONE_MS, "the node has no replica", reply);
}

static void tick(struct kw_standin *standin)
{
    struct kw_replicas *replicas = &standin->replicas;
    uint64_t now_ms = kw_now_ms(standin->worker);
    if (!replicas->served_ms || kw_standin_serves(standin))
        replicas->served_ms = now_ms;
    if (now_ms > replicas->served_ms + PATIENCE_MS) {
        kw_standin_give_up(standin, AFTER_NONE_MS, "no replica is reachable and up to date",
                           (struct kw_str){0});
    } else if (!replicas->listed_ms || now_ms > replicas->listed_ms + LIST_EVERY_MS) {
        replicas->listed_ms = now_ms;
        KW_SCOPED_BUF(command);
        KW_WRITE_COMMAND(&command, KW_STR("infO"), KW_STR("replication"));
        kw_standin_ask(standin, standin->link, KW_NO_SLOT, &command, 1, on_listed, 0);
    }
}

static uint32_t write_probe(struct kw_standin *standin, struct kw_hot_source *source KW_UNUSED,
                            struct kw_buf *out)
{
    return kw_replica_probe_write(out, &standin->watch);
}

static bool probe_passed(const struct kw_standin *standin, struct kw_str replies)
{
    return kw_replica_is_ready(replies, &standin->replicas.offset);
}

const struct kw_standin_kind kw_replicas_kind = {.tick = tick,
                                                 .write_probe = write_probe,
                                                 .probe_passed = probe_passed,
                                                 .served = KW_METRIC_replica_reads};
