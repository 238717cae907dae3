#include "proxy/features/storage/script_access.h"

#include "policy/layout/scripts.h"
#include "policy/layout/variants.h"
#include "proxy/pipeline/rights.h"

enum {
    GRANTED_MS = 60000,
    DENIED_MS = 5000,
    UNSURE_MS = 50
};

/* What the scripts run besides the client's own command. */
static const enum kw_command_id helpers[] = {KW_CMD_XADD, KW_CMD_XREVRANGE, KW_CMD_EXISTS,
                                             KW_CMD_PTTL};

enum kw_script_access kw_script_access_of(const struct kw_client *client)
{
    const struct kw_cached_right *right = kw_cached_right(client, KW_CACHED_SCRIPTS);
    return kw_cached_right_holds(right, client) ? right->value : KW_SCRIPTS_UNKNOWN;
}

void kw_script_access_doubt(const struct kw_client *client)
{
    struct kw_cached_right *right = kw_cached_right(client, KW_CACHED_SCRIPTS);
    if (right) {
        right->value = KW_SCRIPTS_DENIED;
        right->until_ms = kw_now_ms(client->worker) + UNSURE_MS;
    }
}

static void answered(struct kw_query *query, struct kw_str reply)
{
    struct kw_value level = kw_value_of(reply);
    bool known =
        level.type == ':' || kw_script_was_denied(reply) || kw_reply_has_code(reply, "ERR");
    int access = level.type == ':' ? (int)level.number : KW_SCRIPTS_DENIED;
    kw_cached_right_store(query, access, access ? GRANTED_MS : known ? DENIED_MS : UNSURE_MS);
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
    for (enum kw_command_id id = KW_CMD_UNKNOWN; (id = kw_variant_next(id));)
        count += add_command(&list, id);
    for (size_t at = 0; at < KW_COUNT(helpers); at++)
        count += add_command(&list, helpers[at]);
    kw_script_start(out, &kw_script_rights, 0, 2 + count);
    kw_script_add_key(out, key);
    kw_buf_add(out, kw_buf_str(&list));
    out->failed |= list.failed;
}

bool kw_script_access_ready(struct kw_client *client, const struct kw_call *call)
{
    struct kw_cached_right *right = kw_cached_right(client, KW_CACHED_SCRIPTS);
    if (kw_cached_right_holds(right, client))
        return true;
    struct kw_str key = call->argv[kw_keys_at(kw_call_keys(call), 0)];
    struct kw_right_query *renewal = right ? kw_cached_right_renew(right, client, key) : NULL;
    if (renewal) {
        KW_SCOPED_BUF(command);
        write_question(&command, key);
        kw_query_send(&renewal->query, &command, 1, answered);
    }
    if (right && right->asking)
        kw_client_park(client, &right->parked);
    else if (!renewal)
        kw_client_close(client);
    return renewal && !right->asking;
}
