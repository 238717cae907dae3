/* Takes the envelopes off the values in a reply. A seal is compared with the key that the command
 * named, so this needs no rule and no registry. */
#include "policy/layout/scripts.h"
#include "proxy/conn/clients/replies.h"
#include "proxy/conn/session/transaction.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/compress/state.h"

#define REPLY_TOO_LARGE KW_STR("-TOOBIG Reply too large: its values inflate to more than 256mb\r\n")

enum {
    MOST_INFLATED_REPLY = 4 * KW_MOST_DEFLATED
};

struct opening {
    struct kw_client *client;
    struct kw_str rest; /* of the reply */
    struct kw_buf *out;
    uint64_t inflated; /* bytes */
};

static void cut_back(struct kw_buf *out, size_t len)
{
    out->tail -= kw_buf_len(out) - len;
}

struct kw_str kw_inflate_into(struct kw_worker *worker, struct kw_buf *out, struct kw_str stored)
{
    size_t before = kw_buf_len(out);
    int64_t len = kw_envelope_length(stored, stored.len);
    if (len > 0 && before && before + (uint64_t)len > MOST_INFLATED_REPLY)
        return REPLY_TOO_LARGE;
    kw_write_header(out, '$', len);
    if (!kw_envelope_open(&worker->compress->codec, out, stored)) {
        cut_back(out, before);
        return out->failed ? KW_REPLY_NO_MEMORY : KW_REPLY_DAMAGED;
    }
    kw_buf_add(out, KW_STR("\r\n"));
    KW_METRIC(worker, values_inflated)++;
    return KW_STR("");
}

/* A script may return its keys' values anywhere. Bytes that it was given are its own. */
static const struct kw_str *declared_key(const struct kw_call *call, struct kw_buf *seals,
                                         struct kw_str stored)
{
    struct kw_keys keys = kw_call_keys(call);
    for (size_t i = kw_buf_len(seals) / KW_SEAL_LEN; i < keys.count && !seals->failed; i++) {
        char seal[KW_SEAL_LEN];
        kw_seal_of(call->argv[kw_keys_at(keys, (uint32_t)i)], seal);
        kw_buf_add(seals, (struct kw_str){seal, sizeof seal});
    }
    struct kw_str all = kw_buf_str(seals), seal = {stored.ptr, KW_SEAL_LEN};
    const char *found = all.len ? memmem(all.ptr, all.len, seal.ptr, seal.len) : NULL;
    return found && !kw_str_contains(call->raw, seal)
               ? &call->argv[kw_keys_at(keys, (uint32_t)(found - all.ptr) / KW_SEAL_LEN)]
               : NULL;
}

/* The key whose envelope this is, or NULL. `left` counts it and the reply's later values. */
static const struct kw_str *key_of(const struct kw_call *call, struct kw_buf *seals,
                                   struct kw_value value, uint64_t left)
{
    if (value.type != '$' || value.text.len < KW_SEAL_LEN ||
        !kw_str_starts(value.text, KW_STR(KW_ENVELOPE_MAGIC)) || call->argc < 2)
        return NULL;
    if (call->command->flags & KW_SCRIPT)
        return kw_script_is_ours(call->argv[1]) ? NULL : declared_key(call, seals, value.text);
    if (!kw_command_returns_values(call->command) || left >= call->argc)
        return NULL;
    const struct kw_str *key =
        &call->argv[call->command->id == KW_CMD_MGET ? call->argc - left : 1];
    return kw_envelope_is_for(*key, value.text) ? key : NULL;
}

static struct kw_str add_opened(struct opening *opening, struct kw_str key, struct kw_str stored)
{
    uint64_t len = (uint64_t)KW_MAX(kw_envelope_length(stored, stored.len), 0);
    bool fits = !opening->inflated || opening->inflated + len <= MOST_INFLATED_REPLY;
    opening->inflated += len;
    kw_scope_add(opening->client, key);
    return fits ? kw_inflate_into(opening->client->worker, opening->out, stored) : REPLY_TOO_LARGE;
}

/* Copies the last `left` values of a command's reply. An error replaces the reply if that is
 * `whole`, and otherwise, as its start has gone to the client, the one value. */
static void open_values(struct opening *opening, struct kw_str command, uint64_t left, bool whole)
{
    struct kw_call *call = kw_call_of_raw(command);
    struct kw_str failure = {0};
    size_t start = kw_buf_len(opening->out);
    KW_SCOPED_BUF(seals);
    for (; call && left && opening->rest.len; left--) {
        struct kw_value value = kw_value_of(opening->rest);
        if (value.items.len) {
            kw_buf_add(opening->out,
                       (struct kw_str){opening->rest.ptr, opening->rest.len - value.items.len});
            opening->rest = value.items;
            left += (uint64_t)value.number;
            continue;
        }
        value = kw_value_next(&opening->rest);
        const struct kw_str *key = failure.len ? NULL : key_of(call, &seals, value, left);
        struct kw_str instead = key ? add_opened(opening, *key, value.text) : value.raw;
        kw_buf_add(opening->out, instead);
        if (key && whole)
            failure = instead;
    }
    if (failure.len) {
        cut_back(opening->out, start);
        kw_buf_add(opening->out, failure);
    }
    opening->out->failed |= !call || seals.failed;
    free(call);
}

/* Takes the next command that has an element in EXEC's reply, or nothing. */
static struct kw_str take_queued(struct kw_str *commands)
{
    while (commands->len) {
        struct kw_value command = kw_value_next(commands);
        struct kw_str name = kw_value_of(command.items).text;
        if (!kw_str_is(name, "multi") && !kw_str_is(name, "watch") && !kw_str_is(name, "exec"))
            return command.raw;
    }
    return KW_STR("");
}

static void open_transaction(struct opening *opening, struct kw_str commands,
                             struct kw_scanner from)
{
    struct kw_value results = kw_value_of(opening->rest);
    uint64_t after = from.values ? kw_scanner_elements_after(from) : (uint64_t)results.number;
    uint64_t queued = 0;
    for (struct kw_str rest = commands; take_queued(&rest).len;)
        queued++;
    if (queued < after + (from.values != 0) || (!from.values && results.type != '*'))
        return;
    struct kw_str command = {0};
    for (; queued > after; queued--)
        command = take_queued(&commands);
    if (from.values) {
        open_values(opening, command, from.values - after, false);
    } else {
        kw_write_array(opening->out, after);
        opening->rest = results.items;
    }
    while (after--)
        open_values(opening, take_queued(&commands), 1, true);
}

struct kw_str kw_inflate_reply(const struct kw_marked *marked, struct kw_buf *out)
{
    struct opening opening = {marked->client, marked->reply, out, 0};
    struct kw_str transaction = kw_transaction_sent(marked->waiter);
    bool whole = !marked->from.values;
    if (transaction.len)
        open_transaction(&opening, transaction, marked->from);
    else if (marked->command.len)
        open_values(&opening, marked->command, whole ? 1 : marked->from.values, whole);
    kw_buf_add(out, opening.rest);
    if (out->failed && !whole)
        kw_client_cut(marked->client);
    return out->failed ? KW_REPLY_UNCERTAIN : kw_buf_str(out);
}
