#include "proxy/split/overwrites.h"

#include "policy/layout/forms.h"
#include "protocol/write.h"
#include "proxy/cure/compress/compress.h"
#include "proxy/split/background/keeper.h"

/* A command that may end markers, and what they were just before it. */
struct overwrite {
    struct kw_waiter on_reply;
    struct kw_worker *worker;
    struct kw_waiter *to;
    uint32_t db;
    struct kw_buf found; /* each key and the reply that has its marker */
    size_t waiting;
};

struct peek {
    struct kw_waiter waiter;
    struct overwrite *all;
    struct kw_call *call;
};

static void end_overwrite(struct overwrite *all)
{
    if (--all->waiting)
        return;
    for (struct kw_str rest = kw_buf_str(&all->found); rest.len && !all->found.failed;) {
        struct kw_str key = kw_value_next(&rest).text;
        struct kw_marker marker;
        if (kw_marker_of_reply(kw_value_next(&rest).raw, &marker) == KW_MARKER_OK)
            kw_keeper_tend(all->worker, all->db, key, &marker, 0);
    }
    kw_buf_free(&all->found);
    free(all);
}

static void peeked(struct kw_waiter *waiter, struct kw_str reply)
{
    struct peek *peek = KW_CONTAINER(waiter, struct peek, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK) {
        kw_write_bulk(&peek->all->found, peek->call->argv[1]);
        kw_buf_add(&peek->all->found, reply);
    }
    end_overwrite(peek->all);
    free(peek->call);
    free(peek);
}

static void overwritten(struct kw_waiter *waiter, struct kw_str reply)
{
    struct overwrite *all = KW_CONTAINER(waiter, struct overwrite, on_reply);
    kw_waiter_done(all->to, reply);
    end_overwrite(all);
}

/* Without memory for this, the sweep finds the buckets. */
static void start_peek(struct kw_client *client, struct overwrite *all, struct kw_str key)
{
    KW_SCOPED_BUF(command);
    kw_marker_ask(&command, key);
    struct peek *peek = malloc(sizeof *peek);
    struct kw_call *call = peek ? kw_call_of_raw(kw_written(&command)) : NULL;
    if (!call)
        return free(peek);
    *peek = (struct peek){{peeked}, all, call};
    all->waiting++;
    kw_route(client, call, &peek->waiter);
}

void kw_overwrite_run(struct kw_client *client, const struct kw_call *call,
                      const struct kw_lease *lease, struct kw_waiter *to)
{
    struct overwrite *all = NULL;
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t at = 0; at < kw_keys_count(keys); at++) {
        struct kw_str key = call->argv[kw_keys_at(keys, at)];
        if (kw_key_use_of(call, keys, kw_keys_at(keys, at)) != KW_USE_REPLACES ||
            !kw_lease_match(lease, key))
            continue;
        if (!all && (all = malloc(sizeof *all)))
            *all = (struct overwrite){.on_reply.done = overwritten,
                                      .worker = client->worker,
                                      .to = kw_client_place(client, to),
                                      .db = client->db,
                                      .waiting = 1};
        if (all)
            start_peek(client, all, key);
    }
    kw_compress_route(client, call, all ? &all->on_reply : to);
}
