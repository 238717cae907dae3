#include "proxy/features/storage/split/rights.h"

#include "policy/layout/scripts.h"

enum {
    GRANTED_MS = 60000,
    DENIED_MS = 5000,
    UNSURE_MS = 50
};

struct kw_rights_check {
    uint64_t pool_id;
    struct kw_worker *worker;
    enum kw_rights rights;
    uint64_t until_ms;
    bool asking;
    struct kw_waiter waiter;
    struct kw_parked parked;
    UT_hash_handle hh;
};

/* What the scripts run besides the client's own command. */
static const enum kw_command_id helpers[] = {KW_CMD_XADD, KW_CMD_XREVRANGE, KW_CMD_EXISTS,
                                             KW_CMD_PTTL};

static struct kw_rights_check *find(const struct kw_client *client)
{
    struct kw_split *split = client->worker->split;
    struct kw_rights_check *check = split->last_rights;
    if (!check || check->pool_id != client->pool->id) {
        HASH_FIND(hh, split->rights, &client->pool->id, sizeof client->pool->id, check);
        split->last_rights = check;
    }
    return check;
}

enum kw_rights kw_rights_of(const struct kw_client *client)
{
    const struct kw_rights_check *check = find(client);
    return check && kw_now_ms(client->worker) < check->until_ms ? check->rights : KW_RIGHTS_UNKNOWN;
}

void kw_rights_doubt(const struct kw_client *client)
{
    struct kw_rights_check *check = find(client);
    if (check) {
        check->rights = KW_RIGHTS_NO_SCRIPTS;
        check->until_ms = kw_now_ms(client->worker) + UNSURE_MS;
    }
}

static void answered(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_rights_check *check = KW_CONTAINER(waiter, struct kw_rights_check, waiter);
    struct kw_value level = kw_value_of(reply);
    bool known =
        level.type == ':' || kw_script_was_denied(reply) || kw_reply_has_code(reply, "ERR");
    check->rights = level.type == ':' ? (enum kw_rights)level.number : KW_RIGHTS_NO_SCRIPTS;
    check->until_ms = kw_now_ms(check->worker) + (check->rights ? GRANTED_MS
                                                  : known       ? DENIED_MS
                                                                : UNSURE_MS);
    check->asking = false;
    kw_parked_release(&check->parked);
}

static size_t add_command(struct kw_buf *out, enum kw_command_id id)
{
    const struct kw_command *command = kw_command_get(id);
    if (command->first_key != 1)
        return 0;
    kw_write_word(out, command->name);
    kw_write_bulk_int(out, abs(command->arity));
    return 2;
}

static void write_question(struct kw_buf *out, struct kw_str key)
{
    KW_SCOPED_BUF(list);
    size_t count = 0;
    for (enum kw_command_id id = KW_CMD_UNKNOWN; (id = kw_form_next(id));)
        count += add_command(&list, id);
    for (size_t at = 0; at < KW_COUNT(helpers); at++)
        count += add_command(&list, helpers[at]);
    kw_script_start(out, &kw_script_rights, 0, 2 + count);
    kw_script_add_key(out, key);
    kw_buf_add(out, kw_buf_str(&list));
    out->failed |= list.failed;
}

void kw_rights_ask(struct kw_client *client, const struct kw_call *call)
{
    struct kw_rights_check *check = find(client);
    if (!check && (check = malloc(sizeof *check))) {
        *check = (struct kw_rights_check){
            .pool_id = client->pool->id, .worker = client->worker, .waiter.done = answered};
        HASH_ADD(hh, client->worker->split->rights, pool_id, sizeof check->pool_id, check);
        if (!check->hh.tbl) {
            free(check);
            check = NULL;
        }
    }
    if (!check)
        return kw_client_close(client);
    kw_client_park(client, &check->parked);
    if (check->asking)
        return;
    check->asking = true;
    struct kw_str key = call->argv[kw_keys_at(kw_call_keys(call), 0)];
    KW_SCOPED_BUF(command);
    write_question(&command, key);
    kw_ask(client->pool, key, &command, 1, &check->waiter);
}

void kw_rights_sweep(struct kw_split *split, bool all)
{
    struct kw_rights_check *check, *next;
    split->last_rights = NULL;
    HASH_ITER (hh, split->rights, check, next) {
        if (all || (!check->asking && kw_now_ms(split->worker) >= check->until_ms)) {
            HASH_DEL(split->rights, check); /* NOLINT(clang-analyzer-*): it cannot follow uthash */
            free(check);
        }
    }
}
