#include "proxy/features/storage/split/listing.h"

#include "policy/layout/marker.h"
#include "protocol/hidden.h"
#include "protocol/write.h"
#include "proxy/features/storage/split/lease.h"

struct listing {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;

    enum kw_key_type type;  /* that SCAN is to pick, if the proxy does the picking */
    struct kw_buf page;     /* its reply */
    struct candidate *keys; /* the names in it */
    size_t count, waiting;
    struct kw_buf error;
};

struct candidate {
    struct kw_waiter waiter;
    struct listing *listing;
    struct kw_value name;
    enum kw_key_type type;
};

static void finish(struct listing *listing, struct kw_str reply)
{
    kw_waiter_done(listing->to, reply);
    if (listing->type)
        kw_client_release(listing->client);
    kw_buf_free(&listing->page);
    kw_buf_free(&listing->error);
    free(listing->keys);
    free(listing);
}

static void take_keys(struct kw_waiter *waiter, struct kw_str reply)
{
    KW_SCOPED_BUF(visible);
    if (!kw_reply_is_error(reply) && kw_name_is_hidden(reply)) {
        kw_write_visible(&visible, kw_value_of(reply));
        reply = kw_written(&visible);
    }
    finish(KW_CONTAINER(waiter, struct listing, waiter), reply);
}

/* Writes a SCAN reply up to its names, and returns those. */
static struct kw_value write_page_head(struct kw_buf *out, struct kw_str page)
{
    struct kw_str items = kw_value_of(page).items;
    kw_write_array(out, 2);
    kw_buf_add(out, kw_value_next(&items).raw);
    return kw_value_of(items);
}

static void take_page(struct kw_waiter *waiter, struct kw_str reply)
{
    KW_SCOPED_BUF(visible);
    if (!kw_reply_is_error(reply) && kw_name_is_hidden(reply)) {
        kw_write_visible(&visible, write_page_head(&visible, reply));
        reply = kw_written(&visible);
    }
    finish(KW_CONTAINER(waiter, struct listing, waiter), reply);
}

static void end_candidate(struct listing *listing)
{
    if (--listing->waiting)
        return;
    if (kw_buf_len(&listing->error))
        return finish(listing, kw_written(&listing->error));
    size_t count = 0;
    for (size_t at = 0; at < listing->count; at++)
        count += listing->keys[at].type == listing->type;
    KW_SCOPED_BUF(picked);
    write_page_head(&picked, kw_buf_str(&listing->page));
    kw_write_array(&picked, count);
    for (size_t at = 0; at < listing->count; at++)
        if (listing->keys[at].type == listing->type)
            kw_buf_add(&picked, listing->keys[at].name.raw);
    finish(listing, kw_written(&picked));
}

/* SCAN shows every key whatever the login's patterns, so the proxy's login asks about them. */
static void ask_about(struct candidate *key, const struct kw_buf *command,
                      void (*done)(struct kw_waiter *, struct kw_str))
{
    struct kw_client *client = key->listing->client;
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    key->waiter.done = done;
    kw_ask(lease->own_login_denied ? client->pool : kw_pool_of_proxy(client->worker, client->db, 2),
           key->name.text, command, 1, &key->waiter);
}

static void note_error(struct listing *listing, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "WRONGTYPE") &&
        !kw_buf_len(&listing->error))
        kw_buf_add(&listing->error, reply);
}

static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct candidate *key = KW_CONTAINER(waiter, struct candidate, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK)
        key->type = marker.type;
    note_error(key->listing, reply);
    end_candidate(key->listing);
}

static void take_type(struct kw_waiter *waiter, struct kw_str reply)
{
    struct candidate *key = KW_CONTAINER(waiter, struct candidate, waiter);
    KW_SCOPED_BUF(command);
    if (key->type == KW_TYPE_STREAM && !kw_reply_has_code(reply, "WRONGTYPE"))
        return take_marker(waiter, reply);
    /* This is also where a key that was merged between the two questions starts again. */
    if (key->type == KW_TYPE_STREAM) {
        key->type = KW_TYPE_ANY;
        KW_WRITE_COMMAND(&command, KW_STR("TYPE"), key->name.text);
        return ask_about(key, &command, take_type);
    }
    key->type = kw_key_type_named(kw_value_of(reply).text);
    note_error(key->listing, reply);
    if (key->type != KW_TYPE_STREAM)
        return end_candidate(key->listing);
    kw_marker_ask(&command, key->name.text);
    ask_about(key, &command, take_type);
}

static void take_untyped_page(struct kw_waiter *waiter, struct kw_str reply)
{
    struct listing *listing = KW_CONTAINER(waiter, struct listing, waiter);
    if (kw_reply_is_error(reply))
        return finish(listing, reply);
    listing->count = kw_write_visible(&listing->page, write_page_head(&listing->page, reply));
    if (listing->page.failed ||
        !(listing->keys = calloc(listing->count + 1, sizeof *listing->keys)))
        return finish(listing, KW_REPLY_NO_MEMORY);
    KW_SCOPED_BUF(command);
    struct kw_str names = write_page_head(&command, kw_buf_str(&listing->page)).items;
    listing->waiting = listing->count + 1;
    for (size_t at = 0; at < listing->count; at++) {
        struct candidate *key = &listing->keys[at];
        *key = (struct candidate){.listing = listing, .name = kw_value_next(&names)};
        kw_buf_clear(&command);
        KW_WRITE_COMMAND(&command, KW_STR("TYPE"), key->name.text);
        ask_about(key, &command, take_type);
    }
    end_candidate(listing);
}

/* The type that a SCAN asks for, if Redis would get it wrong for a split key. */
static enum kw_key_type type_to_pick(struct kw_client *client, const struct kw_call *call)
{
    const struct kw_lease *lease = kw_lease_find(client->worker->split, client->db);
    if (!lease || kw_registry_is_empty(&lease->registry) || call->argc % 2)
        return KW_TYPE_ANY;
    enum kw_key_type type = KW_TYPE_ANY;
    for (uint32_t at = 2; at < call->argc; at += 2)
        if (kw_str_is(call->argv[at], "type"))
            type = kw_key_type_named(call->argv[at + 1]);
    return type == KW_TYPE_HASH || type == KW_TYPE_SET || type == KW_TYPE_STREAM ? type
                                                                                 : KW_TYPE_ANY;
}

static struct kw_call *without_type(const struct kw_call *call)
{
    struct kw_str *argv = malloc(call->argc * sizeof *argv);
    if (!argv)
        return NULL;
    uint32_t argc = 0;
    for (uint32_t at = 0; at < call->argc; at += 2) {
        if (!kw_str_is(call->argv[at], "type")) {
            argv[argc++] = call->argv[at];
            argv[argc++] = call->argv[at + 1];
        }
    }
    struct kw_call *untyped = kw_call_new(argv, argc);
    free(argv);
    return untyped;
}

void kw_listing_run(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    enum kw_command_id id = call->command->id;
    enum kw_key_type type = id == KW_CMD_SCAN ? type_to_pick(client, call) : KW_TYPE_ANY;
    if (type && client->transaction)
        return kw_client_answer(client, to,
                                KW_STR("-UNSUPPORTED SCAN cannot pick split keys by TYPE in a "
                                       "transaction; send it outside MULTI\r\n"));
    struct listing *listing = malloc(sizeof *listing);
    if (!listing)
        return kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    *listing =
        (struct listing){.client = client, .to = kw_client_reply_slot(client, to), .type = type};
    listing->waiter.done = type ? take_untyped_page : id == KW_CMD_SCAN ? take_page : take_keys;
    if (!type)
        return kw_route(client, call, &listing->waiter);
    kw_client_hold(client);
    kw_route_made(client, without_type(call), &listing->waiter);
}
