/* The last stage: offers a command to each stored form in the table (proxy/shared/forms.h). */
#include "proxy/features/storage/stage.h"

#include "proxy/features/storage/dbs.h"

#include <utlist.h>

enum {
    MOST_LEASE_WAITS = 4
};

#define REPLY_NOT_LOADED \
    KW_STR("-TRYAGAIN keyweir cannot yet read which keys are split; nothing was written\r\n")

/* The stage's state for a request is a pointer to a list of these. */
struct owned_state {
    const void *owner;
    struct owned_state *next;
    max_align_t bytes[];
};

/* The commands that the stage sees even in a plain db. */
static bool watched[KW_CMD_COUNT] = {
    [KW_CMD_FLUSHDB] = true, [KW_CMD_FLUSHALL] = true, [KW_CMD_SWAPDB] = true};

__attribute__((constructor)) static void add_watched_commands(void)
{
    KW_EACH_FORM (form, watches)
        for (const enum kw_command_id *id = (*form)->watches; *id != KW_CMD_UNKNOWN; id++)
            watched[*id] = true;
}

void *kw_storage_state_find(const struct kw_request *request, const void *owner)
{
    struct owned_state **all = (request->parent ?: request)->state[KW_STAGE_STORAGE], *state;
    LL_SEARCH_SCALAR(all ? *all : NULL, state, owner, owner);
    return state ? state->bytes : NULL;
}

void *kw_storage_state(struct kw_request *request, const void *owner, size_t size)
{
    void *found = kw_storage_state_find(request, owner);
    if (found)
        return found;
    struct owned_state **all = kw_request_state(request, KW_STAGE_STORAGE, sizeof *all);
    struct owned_state *state = all ? calloc(1, sizeof *state + size) : NULL;
    if (!state)
        return NULL;
    state->owner = owner;
    LL_PREPEND(*all, state);
    return state->bytes;
}

static void release(KW_UNUSED struct kw_request *request, void *all)
{
    struct owned_state *state, *next;
    LL_FOREACH_SAFE (*(struct owned_state **)all, state, next)
        free(state);
}

bool kw_other_form_may_hold(const struct kw_stored_form *form, const struct kw_client *client,
                            struct kw_str key)
{
    KW_EACH_FORM (other, may_hold)
        if (*other != form && (*other)->may_hold(client, key))
            return true;
    return false;
}

void kw_storage_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to)
{
    KW_EACH_FORM (form, send)
        if ((*form)->send(client, call, &to))
            return;
    kw_route(client, call, to);
}

void kw_storage_overwrite(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                          struct kw_waiter *to)
{
    KW_EACH_FORM (form, overwrite)
        if ((*form)->overwrite(client, call, send, to))
            return;
    send(client, call, to);
}

struct kw_call *kw_call_of_raw(struct kw_str raw)
{
    struct kw_value array = kw_value_of(raw);
    struct kw_str *argv = array.type == '*' ? malloc((size_t)array.number * sizeof *argv) : NULL;
    if (!argv)
        return NULL;
    for (int64_t at = 0; at < array.number; at++)
        argv[at] = kw_value_next(&array.items).text;
    struct kw_call *call = kw_call_new(argv, (uint32_t)array.number);
    free(argv);
    return call;
}

void kw_route_written(struct kw_client *client, const struct kw_buf *command, struct kw_waiter *to)
{
    struct kw_call *call = kw_call_of_raw(kw_written(command));
    if (call)
        kw_route(client, call, to);
    else
        kw_client_answer(client, to, KW_REPLY_NO_MEMORY);
    free(call);
}

inline bool kw_storage_wants(struct kw_client *client, const struct kw_call *call)
{
    return !kw_db_is_plain(client->worker, client->db) || watched[call->command->id];
}

static bool needs_lease(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    return kw_keys_count(kw_call_keys(call)) || id == KW_CMD_SCAN || id == KW_CMD_EXEC ||
           call->command->flags & KW_SCRIPT;
}

/* While Redis is slow or away, the lease lapses during each of a request's other questions, and
 * their answers while it is renewed. So the request ends up going by the last copy, as one that is
 * delayed on its way to Redis does. */
static bool lease_ready(struct kw_request *request)
{
    const struct kw_lease *lease = kw_lease_of(request->client);
    unsigned *waits = kw_storage_state_find(request, &kw_storage_stage);
    if ((waits && lease && *waits >= (lease->failing ? 1 : MOST_LEASE_WAITS)) ||
        kw_lease_ready(request->client))
        return true;
    if ((waits = kw_storage_state(request, &kw_storage_stage, sizeof *waits)))
        ++*waits;
    return false;
}

static bool ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    if (request->call->command->id == KW_CMD_SWAPDB)
        return kw_swapdb_ready(request);
    if (kw_db_is_plain(client->worker, client->db) || !needs_lease(request->call))
        return true;
    if (!lease_ready(request))
        return false;
    KW_EACH_FORM (form, ready)
        if (!(*form)->ready(request))
            return false;
    return true;
}

/* The reply to a command while its db's registry has yet to be read; nothing if it may go on. One
 * server would have said the same to the command as to that read. In a Cluster, the registry's node
 * must not take the others' keys down with it, and a split key is found by its WRONGTYPE. */
static struct kw_str refusal_while_loading(const struct kw_client *client,
                                           const struct kw_call *call)
{
    const struct kw_lease *lease = kw_lease_of(client);
    if (!lease || !kw_lease_is_loading(lease) || !needs_lease(call) ||
        call->command->flags & KW_SESSION)
        return KW_STR("");
    if (!client->worker->backend->clustered)
        return kw_buf_len(&lease->outage) ? kw_buf_str(&lease->outage) : REPLY_NOT_LOADED;
    KW_EACH_FORM (form, would_store)
        if ((*form)->would_store(client, call))
            return REPLY_NOT_LOADED;
    return KW_STR("");
}

static struct kw_str refusal_of_sort(const struct kw_client *client, const struct kw_call *call)
{
    struct kw_str refusal = {0};
    KW_EACH_FORM (form, sort_refusal)
        for (uint32_t at = 2; at + 1 < call->argc && !refusal.len; at++)
            if (kw_str_is(call->argv[at], "by") || kw_str_is(call->argv[at], "get"))
                refusal = (*form)->sort_refusal(client, call->argv[at + 1]);
    return refusal;
}

static enum kw_verdict run(struct kw_request *request)
{
    struct kw_str refusal = refusal_while_loading(request->client, request->call);
    if (!refusal.len && request->call->command->returns == KW_RETURNS_SORTED)
        refusal = refusal_of_sort(request->client, request->call);
    if (refusal.len)
        return kw_request_answer(request, refusal);
    KW_EACH_FORM (form, screen)
        if ((*form)->screen(request) == KW_TAKEN)
            return KW_TAKEN;
    KW_EACH_FORM (form, run)
        if ((*form)->run(request) == KW_TAKEN)
            return KW_TAKEN;
    enum kw_command_id id = request->call->command->id;
    bool flushes = id == KW_CMD_FLUSHDB || id == KW_CMD_FLUSHALL || id == KW_CMD_SWAPDB;
    kw_send_fn *send = flushes ? kw_flush_send : kw_storage_send;
    send(request->client, request->call, kw_request_take(request));
    return KW_TAKEN;
}

static bool passes(const struct kw_client *client, const struct kw_call *call)
{
    if (watched[call->command->id])
        return false;
    if (kw_db_is_plain(client->worker, client->db))
        return true;
    const struct kw_lease *lease = kw_lease_of(client);
    return !(lease && kw_lease_is_loading(lease)) &&
           !kw_other_form_may_hold(NULL, client, call->argv[call->command->first_key]);
}

static void on_notice(struct kw_notice *notice)
{
    KW_FORMS_CALL(on_notice, notice);
}

const struct kw_stage kw_storage_stage = {
    .ready = ready, .run = run, .release = release, .passes = passes, .on_notice = on_notice};
