#include "proxy/features/storage/split/listing.h"

#include "policy/layout/marker.h"
#include "protocol/hidden.h"
#include "protocol/write.h"

/* A SCAN with TYPE. Redis takes a split key for a stream, so the proxy does the picking. */
struct typed_scan {
    struct kw_waiter waiter;
    struct kw_client *client;
    struct kw_waiter *to;

    enum kw_key_type type;    /* that SCAN is to pick */
    struct kw_buf page;       /* its reply */
    struct scanned_key *keys; /* the names in it */
    size_t count, waiting;
    struct kw_buf error;
};

struct scanned_key {
    struct kw_waiter waiter;
    struct typed_scan *scan;
    struct kw_value name;
    enum kw_key_type type;
};

static void finish(struct typed_scan *scan, struct kw_str reply)
{
    kw_waiter_done(scan->to, reply);
    kw_client_release(scan->client);
    kw_buf_free(&scan->page);
    kw_buf_free(&scan->error);
    free(scan->keys);
    free(scan);
}

/* Writes a SCAN reply up to its names, and returns those. */
static struct kw_value write_page_head(struct kw_buf *out, struct kw_str page)
{
    struct kw_str items = kw_value_of(page).items;
    kw_write_array(out, 2);
    kw_buf_add(out, kw_value_next(&items).raw);
    return kw_value_of(items);
}

/* The reply to SCAN has its names in an array, and that to KEYS is that array. */
static struct kw_str hide_names(KW_UNUSED struct kw_observer *observer, struct kw_str reply,
                                struct kw_buf *visible)
{
    if (kw_reply_is_error(reply) || !kw_name_is_hidden(reply))
        return reply;
    struct kw_value whole = kw_value_of(reply);
    struct kw_str items = whole.items;
    kw_value_next(&items);
    bool is_page = kw_value_of(items).type == '*';
    kw_write_visible(visible, is_page ? write_page_head(visible, reply) : whole);
    return kw_written(visible);
}

static void end_key(struct typed_scan *scan)
{
    if (--scan->waiting)
        return;
    if (kw_buf_len(&scan->error))
        return finish(scan, kw_written(&scan->error));
    size_t count = 0;
    for (size_t at = 0; at < scan->count; at++)
        count += scan->keys[at].type == scan->type;
    KW_SCOPED_BUF(picked);
    write_page_head(&picked, kw_buf_str(&scan->page));
    kw_write_array(&picked, count);
    for (size_t at = 0; at < scan->count; at++)
        if (scan->keys[at].type == scan->type)
            kw_buf_add(&picked, scan->keys[at].name.raw);
    finish(scan, kw_written(&picked));
}

/* SCAN shows every key whatever the login's patterns, so the proxy's login asks about them. */
static void ask_about(struct scanned_key *key, const struct kw_buf *command,
                      void (*done)(struct kw_waiter *, struct kw_str))
{
    struct kw_client *client = key->scan->client;
    key->waiter.done = done;
    kw_ask(kw_lease_pool(kw_lease_of(client), client), key->name.text, command, 1, &key->waiter);
}

static void note_error(struct typed_scan *scan, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "WRONGTYPE") &&
        !kw_buf_len(&scan->error))
        kw_buf_add(&scan->error, reply);
}

static void take_marker(struct kw_waiter *waiter, struct kw_str reply)
{
    struct scanned_key *key = KW_CONTAINER(waiter, struct scanned_key, waiter);
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) == KW_MARKER_OK)
        key->type = marker.type;
    note_error(key->scan, reply);
    end_key(key->scan);
}

static void take_type(struct kw_waiter *waiter, struct kw_str reply)
{
    struct scanned_key *key = KW_CONTAINER(waiter, struct scanned_key, waiter);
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
    note_error(key->scan, reply);
    if (key->type != KW_TYPE_STREAM)
        return end_key(key->scan);
    kw_marker_ask(&command, key->name.text);
    ask_about(key, &command, take_type);
}

static void take_untyped_page(struct kw_waiter *waiter, struct kw_str reply)
{
    struct typed_scan *scan = KW_CONTAINER(waiter, struct typed_scan, waiter);
    if (kw_reply_is_error(reply))
        return finish(scan, reply);
    scan->count = kw_write_visible(&scan->page, write_page_head(&scan->page, reply));
    if (scan->page.failed || !(scan->keys = calloc(scan->count + 1, sizeof *scan->keys)))
        return finish(scan, KW_REPLY_NO_MEMORY);
    KW_SCOPED_BUF(command);
    struct kw_str names = write_page_head(&command, kw_buf_str(&scan->page)).items;
    scan->waiting = scan->count + 1;
    for (size_t at = 0; at < scan->count; at++) {
        struct scanned_key *key = &scan->keys[at];
        *key = (struct scanned_key){.scan = scan, .name = kw_value_next(&names)};
        kw_buf_clear(&command);
        KW_WRITE_COMMAND(&command, KW_STR("TYPE"), key->name.text);
        ask_about(key, &command, take_type);
    }
    end_key(scan);
}

/* The type that a SCAN asks for, if Redis would get it wrong for a split key. */
static enum kw_key_type type_to_pick(struct kw_client *client, const struct kw_call *call)
{
    const struct kw_lease *lease = kw_lease_of(client);
    if (!lease || kw_registry_is_empty(&lease->registry) || call->argc % 2)
        return KW_TYPE_ANY;
    enum kw_key_type type = KW_TYPE_ANY;
    for (uint32_t at = 2; at < call->argc; at += 2)
        if (kw_str_is(call->argv[at], "type"))
            type = kw_key_type_named(call->argv[at + 1]);
    return kw_type_can_split(type) || type == KW_TYPE_STREAM ? type : KW_TYPE_ANY;
}

static void send_without_type(struct typed_scan *scan, const struct kw_call *call)
{
    KW_SCOPED_BUF(command);
    uint32_t argc = 0;
    for (uint32_t at = 0; at < call->argc; at += 2)
        argc += kw_str_is(call->argv[at], "type") ? 0 : 2;
    kw_write_array(&command, argc);
    for (uint32_t at = 0; at < call->argc; at++)
        if (!kw_str_is(call->argv[at - at % 2], "type"))
            kw_write_bulk(&command, call->argv[at]);
    kw_route_written(scan->client, &command, &scan->waiter);
}

enum kw_verdict kw_listing_run(struct kw_request *request)
{
    struct kw_client *client = request->client;
    bool scans = request->call->command->id == KW_CMD_SCAN;
    enum kw_key_type type = scans ? type_to_pick(client, request->call) : KW_TYPE_ANY;
    if (!type)
        return kw_request_observe(request, sizeof(struct kw_observer), hide_names)
                   ? KW_NEXT
                   : kw_request_answer(request, KW_REPLY_NO_MEMORY);
    if (client->transaction)
        return kw_request_answer(request,
                                 KW_STR("-UNSUPPORTED SCAN cannot pick split keys by TYPE in a "
                                        "transaction; send it outside MULTI\r\n"));
    struct typed_scan *scan = malloc(sizeof *scan);
    if (!scan)
        return kw_request_answer(request, KW_REPLY_NO_MEMORY);
    struct kw_waiter *to = kw_client_reply_slot(client, kw_request_take(request));
    *scan = (struct typed_scan){{take_untyped_page}, client, to, .type = type};
    kw_client_hold(client);
    send_without_type(scan, request->call);
    return KW_TAKEN;
}
