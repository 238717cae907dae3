/* Nothing can keep a script from a key that it does not declare, but its reply is searched for
 * envelopes. A whole one is opened, and a piece of one is an error. Their keys are unknown, so the
 * script's own keys are first asked whether such bytes are the application's. */
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"

#define REPLY_STRAY \
    KW_STR("-UNSUPPORTED The script has run, and read a compressed value under a key that it " \
           "does not declare; take that key out of its compress rule and SET it again\r\n")

struct search {
    struct kw_waiter waiter, *to;
    struct kw_client *client;
    uint32_t db;
    struct kw_buf keys; /* declared, and yet to be asked; as bulk strings */
    struct kw_buf reply;
    struct kw_buf own; /* the heads of the application's values */
};

static void end(struct search *search, struct kw_str reply)
{
    kw_waiter_done(search->to, reply);
    kw_buf_free(&search->keys);
    kw_buf_free(&search->reply);
    kw_buf_free(&search->own);
    free(search);
}

/* Returns an error, or nothing after adding the value as the client should get it. */
static struct kw_str add_value(const struct search *search, struct kw_buf *out,
                               struct kw_value value)
{
    struct kw_str found = kw_envelope_find(value.text);
    if (!found.len ||
        kw_str_contains(kw_buf_str(&search->own), (struct kw_str){found.ptr, KW_SEAL_LEN})) {
        kw_buf_add(out, value.raw);
        return KW_STR("");
    }
    bool whole = value.type == '$' && found.len == value.text.len;
    return whole && !kw_inflate_into(search->client->worker, out, found).len ? KW_STR("")
                                                                             : REPLY_STRAY;
}

static void rewrite(struct search *search)
{
    KW_SCOPED_BUF(out);
    for (struct kw_str rest = kw_buf_str(&search->reply); rest.len;) {
        struct kw_value value = kw_value_of(rest);
        if (value.items.len) {
            kw_buf_add(&out, (struct kw_str){rest.ptr, rest.len - value.items.len});
            rest = value.items;
            continue;
        }
        struct kw_str error = add_value(search, &out, kw_value_next(&rest));
        if (error.len)
            return end(search, error);
    }
    end(search, out.failed || search->reply.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&out));
}

static void ask_next_key(struct search *search)
{
    if (!kw_buf_len(&search->keys) || kw_client_is_closed(search->client))
        return rewrite(search);
    kw_head_fetch(search->client, search->db, kw_value_of(kw_buf_str(&search->keys)).text,
                  &search->waiter);
}

static void take_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct search *search = KW_CONTAINER(waiter, struct search, waiter);
    struct kw_str keys = kw_buf_str(&search->keys), head = kw_value_of(reply).text;
    struct kw_value key = kw_value_next(&keys);
    if (!kw_envelope_is_for(key.text, head))
        kw_buf_add(&search->own, head);
    kw_buf_take(&search->keys, key.raw.len);
    ask_next_key(search);
}

static void take_reply(struct kw_waiter *waiter, struct kw_str reply)
{
    struct search *search = KW_CONTAINER(waiter, struct search, waiter);
    if (!kw_envelope_find(reply).len)
        return end(search, reply);
    kw_buf_add(&search->reply, reply);
    waiter->done = take_head;
    ask_next_key(search);
}

struct kw_waiter *kw_script_filter_for(struct kw_client *client, const struct kw_call *call,
                                       struct kw_waiter *to)
{
    struct search *search = malloc(sizeof *search);
    if (!search)
        return NULL;
    *search = (struct search){.waiter.done = take_reply,
                              .to = kw_client_reply_slot(client, to),
                              .client = client,
                              .db = client->db};
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        kw_write_bulk(&search->keys, call->argv[kw_keys_at(keys, i)]);
    for (struct kw_str rest = kw_envelope_find(call->raw); rest.len;
         rest = kw_envelope_find(kw_str_skip(rest, KW_SEAL_LEN)))
        kw_buf_add(&search->own, (struct kw_str){rest.ptr, KW_SEAL_LEN});
    return &search->waiter;
}
