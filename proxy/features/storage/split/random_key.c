#include "proxy/features/storage/split/listing.h"

#include "policy/layout/names.h"
#include "protocol/write.h"
#include "proxy/runtime/random.h"

enum {
    RANDOM_TRIES = 16
};

struct draw {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;
    bool held; /* otherwise it is in a transaction, and gets one try */
    unsigned tries;
    struct kw_buf owner; /* of a bucket that was drawn */
};

static void finish(struct draw *draw, struct kw_str reply)
{
    kw_waiter_done(draw->to, reply);
    if (draw->held)
        kw_client_release(draw->client);
    kw_buf_free(&draw->owner);
    free(draw);
}

static void send_next(struct draw *draw, void (*done)(struct kw_waiter *, struct kw_str),
                      const struct kw_str *argv, size_t argc)
{
    KW_SCOPED_BUF(command);
    kw_write_command(&command, argv, argc);
    draw->waiter.done = done;
    kw_route_written(draw->client, &command, &draw->waiter);
}

static void finish_with_name(struct draw *draw, struct kw_str name)
{
    KW_SCOPED_BUF(reply);
    if (name.ptr)
        kw_write_bulk(&reply, name);
    else
        kw_write_nil(&reply, kw_client_resp(draw->client));
    finish(draw, kw_written(&reply));
}

static void search_from(struct draw *draw, struct kw_str cursor);

static void take_search_page(struct kw_waiter *waiter, struct kw_str reply)
{
    struct draw *draw = KW_CONTAINER(waiter, struct draw, waiter);
    if (kw_reply_is_error(reply))
        return finish(draw, reply);
    struct kw_str items = kw_value_of(reply).items, cursor = kw_value_next(&items).text;
    struct kw_value names = kw_value_of(items);
    struct kw_str picked = {0};
    for (uint64_t visible = 0; names.number--;) {
        struct kw_str name = kw_value_next(&names.items).text;
        if (!kw_name_is_hidden(name) && kw_random(draw->client->worker) % ++visible == 0)
            picked = name;
    }
    if (picked.ptr || kw_str_is(cursor, "0"))
        finish_with_name(draw, picked);
    else
        search_from(draw, cursor);
}

static void search_from(struct draw *draw, struct kw_str cursor)
{
    send_next(draw, take_search_page,
              KW_STRS(KW_STR("SCAN"), cursor, KW_STR("COUNT"), KW_STR("1000")));
}

static void take_existence(struct kw_waiter *waiter, struct kw_str reply)
{
    struct draw *draw = KW_CONTAINER(waiter, struct draw, waiter);
    if (kw_value_of(reply).number == 1)
        finish_with_name(draw, kw_buf_str(&draw->owner));
    else
        search_from(draw, KW_STR("0"));
}

/* Where buckets outnumber keys, trying again is hopeless, and a bucket's key will do. */
static void take_random(struct kw_waiter *waiter, struct kw_str reply)
{
    struct draw *draw = KW_CONTAINER(waiter, struct draw, waiter);
    struct kw_value name = kw_value_of(reply);
    if (name.type != '$' || !kw_name_is_hidden(name.text))
        return finish(draw, reply);
    struct kw_str owner = kw_hidden_owner(name.text), prefix;
    int64_t index;
    bool is_bucket = kw_piece_parse(name.text, &prefix, &index);
    if (!draw->held)
        return finish_with_name(draw, is_bucket ? owner : (struct kw_str){0});
    if (is_bucket) {
        kw_buf_clear(&draw->owner);
        kw_buf_add(&draw->owner, owner);
    }
    if (++draw->tries < RANDOM_TRIES)
        send_next(draw, take_random, KW_STRS(KW_STR("RANDOMKEY")));
    else
        send_next(draw, take_existence, KW_STRS(KW_STR("EXISTS"), kw_buf_str(&draw->owner)));
}

void kw_random_key_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    struct draw *draw = malloc(sizeof *draw);
    if (!draw)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    *draw = (struct draw){
        {take_random}, client, kw_client_reply_slot(client, to), .held = !client->transaction};
    if (draw->held)
        kw_client_hold(client);
    kw_route(client, call, &draw->waiter);
}
