#include "proxy/features/storage/split/slow_path.h"

#include "policy/layout/names.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/batches.h"

#include <assert.h>
#include <utlist.h>

#define REPLY_TOO_LARGE \
    KW_STR("-TOOBIG Reply too large: it would pass client-output-limit; use HSCAN or SSCAN\r\n")

enum {
    MOST_RESTARTS = 4 /* of a whole read, before it is done in one step */
};

/* The elements that a scan has given, since it may give one twice. */
struct seen {
    XXH128_hash_t *hashes; /* open addressing; zero is free */
    size_t count, capacity;
};

struct kw_slow_path {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;
    struct kw_call *call;
    void (*start)(struct kw_slow_path *slow_path); /* NULL once it has */
    struct kw_slow_path *prev, *next;

    enum kw_script_access access;
    struct seen seen;
    struct kw_buf items, layout; /* and the layout that they are of */
    unsigned restarts;
};

void kw_route_as_plain(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    enum kw_command_id id = call->command->id;
    if ((id != KW_CMD_HSCAN && id != KW_CMD_SSCAN) || call->argc < 3 ||
        !kw_cursor_is_tagged(call->argv[2]))
        return kw_storage_send(client, call, to);
    KW_SCOPED_BUF(raw);
    kw_write_array(&raw, call->argc);
    for (uint32_t at = 0; at < call->argc; at++)
        kw_write_bulk(&raw, at == 2 ? KW_STR("0") : call->argv[at]);
    kw_route_written(client, &raw, to);
}

bool kw_slow_path_owns(const struct kw_client *client, const struct kw_waiter *waiter)
{
    return kw_split_count(client, KW_ON_SLOW_PATH) && &client->split->slow_paths->waiter == waiter;
}

void kw_slow_paths_advance(struct kw_client *client)
{
    struct kw_slow_path *slow_path = client->split->slow_paths;
    if (!slow_path || !slow_path->start || kw_split_count(client, KW_IN_AWAITED_BATCH))
        return;
    void (*start)(struct kw_slow_path *) = slow_path->start;
    slow_path->start = NULL;
    kw_batches_leave(client);
    start(slow_path);
}

static void end(struct kw_slow_path *slow_path)
{
    struct kw_client *client = slow_path->client;
    assert(client->split->slow_paths == slow_path);
    DL_DELETE(client->split->slow_paths, slow_path);
    kw_split_end(client, KW_ON_SLOW_PATH);
    free(slow_path->call);
    free(slow_path->seen.hashes);
    kw_buf_free(&slow_path->items);
    kw_buf_free(&slow_path->layout);
    free(slow_path);
    kw_slow_paths_advance(client);
}

static void end_with(struct kw_slow_path *slow_path, struct kw_str reply)
{
    kw_waiter_done(slow_path->to, reply);
    end(slow_path);
}

static void add(const struct kw_call *call, struct kw_slow_path model)
{
    struct kw_slow_path *slow_path = malloc(sizeof *slow_path);
    if (!slow_path || !(model.call = kw_call_copy(call))) {
        free(slow_path);
        return kw_waiter_done(model.to, KW_REPLY_NO_MEMORY);
    }
    *slow_path = model;
    DL_APPEND(model.client->split->slow_paths, slow_path);
    kw_split_begin(model.client, KW_ON_SLOW_PATH);
    kw_slow_paths_advance(model.client);
}

static void take_plain(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_slow_path *slow_path = KW_CONTAINER(waiter, struct kw_slow_path, waiter);
    struct kw_client *client = slow_path->client;
    const struct kw_call *call = slow_path->call;
    if (kw_variant_met_marker(call, reply)) {
        kw_batches_add(
            client, &(struct kw_split_call){call, kw_variant_of(call), .access = KW_SCRIPTS_DENIED},
            slow_path->to);
        return end(slow_path);
    }
    end_with(slow_path, reply);
}

static void send_plain(struct kw_slow_path *slow_path)
{
    kw_route_as_plain(slow_path->client, slow_path->call, &slow_path->waiter);
}

void kw_slow_path_as_plain(struct kw_client *client, const struct kw_call *call,
                           struct kw_waiter *to)
{
    add(call, (struct kw_slow_path){{take_plain}, client, to, .start = send_plain});
}

static XXH128_hash_t *cell_for(const struct seen *seen, XXH128_hash_t hash)
{
    size_t at = hash.high64 & (seen->capacity - 1);
    while (seen->hashes[at].low64 && !XXH128_isEqual(seen->hashes[at], hash))
        at = (at + 1) & (seen->capacity - 1);
    return &seen->hashes[at];
}

static bool make_room(struct seen *seen, size_t more)
{
    struct seen grown = {NULL, seen->count, KW_MAX(seen->capacity, 1024U)};
    while (grown.capacity * 3 / 4 < seen->count + more)
        grown.capacity *= 2;
    if (grown.capacity == seen->capacity)
        return true;
    if (!(grown.hashes = calloc(grown.capacity, sizeof *grown.hashes)))
        return false;
    for (size_t at = 0; at < seen->capacity; at++)
        if (seen->hashes[at].low64)
            *cell_for(&grown, seen->hashes[at]) = seen->hashes[at];
    free(seen->hashes);
    *seen = grown;
    return true;
}

static bool is_new(struct seen *seen, struct kw_str element)
{
    XXH128_hash_t hash =
        XXH3_128bits_withSecret(element.ptr, element.len, kw_hash_secret, sizeof kw_hash_secret);
    hash.low64 |= 1;
    XXH128_hash_t *cell = cell_for(seen, hash);
    if (cell->low64)
        return false;
    *cell = hash;
    seen->count++;
    return true;
}

static void ask(struct kw_slow_path *slow_path, const struct kw_call *call,
                const struct kw_variant *form, void (*done)(struct kw_waiter *, struct kw_str))
{
    struct kw_split_call request = {call, form, slow_path->access, .at_once = true};
    slow_path->waiter.done = done;
    if (call)
        kw_batches_add(slow_path->client, &request, &slow_path->waiter);
    else
        end_with(slow_path, KW_REPLY_NO_MEMORY);
}

static bool is_hash(const struct kw_slow_path *slow_path)
{
    return slow_path->call->command->type == KW_TYPE_HASH;
}

static void take_page(struct kw_waiter *waiter, struct kw_str reply);

static void ask_for_page(struct kw_slow_path *slow_path, struct kw_str cursor)
{
    struct kw_call *call =
        KW_CALL_NEW(is_hash(slow_path) ? KW_STR("HSCAN") : KW_STR("SSCAN"),
                    slow_path->call->argv[1], cursor, KW_STR("COUNT"), KW_STR("2000"));
    ask(slow_path, call, &kw_variant_page, take_page);
    free(call);
}

static void take_whole(struct kw_waiter *waiter, struct kw_str reply)
{
    end_with(KW_CONTAINER(waiter, struct kw_slow_path, waiter), reply);
}

/* The key has been replaced or has begun a move, and two versions must not be mixed. */
static void start_again(struct kw_slow_path *slow_path, bool still_split)
{
    free(slow_path->seen.hashes);
    slow_path->seen = (struct seen){0};
    kw_buf_clear(&slow_path->items);
    kw_buf_clear(&slow_path->layout);
    if (still_split && slow_path->restarts++ < MOST_RESTARTS)
        ask_for_page(slow_path, KW_STR("0"));
    else
        ask(slow_path, slow_path->call, kw_variant_of(slow_path->call), take_whole);
}

static void end_pages(struct kw_slow_path *slow_path)
{
    size_t count = slow_path->seen.count;
    enum kw_command_id id = slow_path->call->command->id;
    int resp = kw_client_resp(slow_path->client);
    KW_SCOPED_BUF(whole);
    if (id == KW_CMD_HGETALL)
        kw_write_map(&whole, resp, count);
    else
        kw_write_header(&whole, id == KW_CMD_SMEMBERS && resp == 3 ? '~' : '*', (int64_t)count);
    kw_buf_add(&whole, kw_buf_str(&slow_path->items));
    kw_buf_free(&slow_path->items);
    end_with(slow_path, kw_written(&whole));
}

static bool gather(struct kw_slow_path *slow_path, struct kw_value items)
{
    enum kw_command_id id = slow_path->call->command->id;
    if (!make_room(&slow_path->seen, (size_t)items.number))
        return false;
    for (int64_t left = items.number; left > 0; left -= is_hash(slow_path) ? 2 : 1) {
        struct kw_value element = kw_value_next(&items.items);
        struct kw_str value = is_hash(slow_path) ? kw_value_next(&items.items).raw : KW_STR("");
        if (!is_new(&slow_path->seen, element.text))
            continue;
        if (id != KW_CMD_HVALS)
            kw_buf_add(&slow_path->items, element.raw);
        if (id != KW_CMD_HKEYS)
            kw_buf_add(&slow_path->items, value);
    }
    return !slow_path->items.failed;
}

static void take_page(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_slow_path *slow_path = KW_CONTAINER(waiter, struct kw_slow_path, waiter);
    struct kw_client *client = slow_path->client;
    struct kw_value page = kw_value_of(reply);
    if (kw_reply_is_error(reply) || kw_client_is_closed(client))
        return end_with(slow_path, kw_client_is_closed(client) ? KW_REPLY_UNREACHABLE : reply);
    struct kw_str cursor = kw_value_next(&page.items).text;
    struct kw_value items = kw_value_next(&page.items);
    struct kw_str layout = kw_value_next(&page.items).text;
    if (!kw_buf_len(&slow_path->layout))
        kw_buf_add(&slow_path->layout, layout);
    if (!layout.len || !kw_str_equal(layout, kw_buf_str(&slow_path->layout)))
        return start_again(slow_path, layout.len);
    if (!gather(slow_path, items))
        return end_with(slow_path, KW_REPLY_NO_MEMORY);
    if (kw_buf_len(&slow_path->items) > client->worker->config->proxy.client_output_limit)
        return end_with(slow_path, REPLY_TOO_LARGE);
    if (kw_str_is(cursor, "0"))
        end_pages(slow_path);
    else
        ask_for_page(slow_path, cursor);
}

static void start_pages(struct kw_slow_path *slow_path)
{
    ask_for_page(slow_path, KW_STR("0"));
}

void kw_slow_path_in_pages(struct kw_client *client, const struct kw_call *call, bool as_proxy,
                           struct kw_waiter *to)
{
    add(call, (struct kw_slow_path){{take_page},
                                    client,
                                    to,
                                    .start = start_pages,
                                    .access = as_proxy ? KW_SCRIPTS_DENIED : KW_SCRIPTS_SOME_KEYS});
}
