/* Nothing can keep a script from a key that it does not declare, but its reply is searched for
 * envelopes. A whole one is opened, and a piece of one is an error. Their keys are unknown, so the
 * script's own keys are first asked whether such bytes are the application's. */
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"

#define REPLY_UNDECLARED \
    KW_STR("-UNSUPPORTED The script has run, and read a compressed value under a key that it " \
           "does not declare; take that key out of its compress rule and SET it again\r\n")

struct script_filter {
    struct kw_observer observer;
    struct kw_waiter on_head;
    uint32_t db;
    struct kw_buf keys; /* declared, and yet to be asked; as bulk strings */
    struct kw_buf reply;
    struct kw_buf own; /* the heads of the application's values */
};

static void free_buffers(struct script_filter *filter)
{
    kw_buf_free(&filter->keys);
    kw_buf_free(&filter->reply);
    kw_buf_free(&filter->own);
}

static void end(struct script_filter *filter, struct kw_str reply)
{
    kw_waiter_done(filter->observer.to, reply);
    free_buffers(filter);
    free(filter);
}

/* Returns an error, or nothing after adding the value as the client should get it. */
static struct kw_str add_value(const struct script_filter *filter, struct kw_buf *out,
                               struct kw_value value)
{
    struct kw_str found = kw_envelope_find(value.text);
    if (!found.len ||
        kw_str_contains(kw_buf_str(&filter->own), (struct kw_str){found.ptr, KW_SEAL_LEN})) {
        kw_buf_add(out, value.raw);
        return KW_STR("");
    }
    bool whole = value.type == '$' && found.len == value.text.len;
    return whole && !kw_inflate_into(filter->observer.client->worker, out, found).len
               ? KW_STR("")
               : REPLY_UNDECLARED;
}

static void rewrite(struct script_filter *filter)
{
    KW_SCOPED_BUF(out);
    for (struct kw_str rest = kw_buf_str(&filter->reply); rest.len;) {
        struct kw_value value = kw_value_of(rest);
        if (value.items.len) {
            kw_buf_add(&out, (struct kw_str){rest.ptr, rest.len - value.items.len});
            rest = value.items;
            continue;
        }
        struct kw_str error = add_value(filter, &out, kw_value_next(&rest));
        if (error.len)
            return end(filter, error);
    }
    end(filter, out.failed || filter->reply.failed ? KW_REPLY_UNCERTAIN : kw_buf_str(&out));
}

static void ask_next_key(struct script_filter *filter)
{
    if (!kw_buf_len(&filter->keys) || kw_client_is_closed(filter->observer.client))
        return rewrite(filter);
    kw_head_fetch(filter->observer.client, filter->db, kw_value_of(kw_buf_str(&filter->keys)).text,
                  &filter->on_head);
}

static void take_head(struct kw_waiter *waiter, struct kw_str reply)
{
    struct script_filter *filter = KW_CONTAINER(waiter, struct script_filter, on_head);
    struct kw_str keys = kw_buf_str(&filter->keys), head = kw_value_of(reply).text;
    struct kw_value key = kw_value_next(&keys);
    if (!kw_envelope_is_for(key.text, head))
        kw_buf_add(&filter->own, head);
    kw_buf_take(&filter->keys, key.raw.len);
    ask_next_key(filter);
}

/* The observer is freed when this returns, so a copy goes on with the questions. */
static struct kw_str see_reply(struct kw_observer *observer, struct kw_str reply,
                               KW_UNUSED struct kw_buf *scratch)
{
    bool found = kw_envelope_find(reply).len;
    struct script_filter *filter = (struct script_filter *)observer;
    struct script_filter *copy = found ? malloc(sizeof *copy) : NULL;
    if (!copy) {
        free_buffers(filter);
        return found ? KW_REPLY_UNCERTAIN : reply;
    }
    *copy = *filter;
    kw_buf_add(&copy->reply, reply);
    ask_next_key(copy);
    return (struct kw_str){0};
}

struct kw_waiter *kw_script_filter_for(struct kw_client *client, const struct kw_call *call,
                                       struct kw_waiter *to)
{
    struct script_filter *filter = kw_observer_new(client, to, sizeof *filter, see_reply);
    if (!filter)
        return NULL;
    filter->on_head.done = take_head;
    filter->db = client->db;
    struct kw_keys keys = kw_call_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++)
        kw_write_bulk(&filter->keys, call->argv[kw_keys_at(keys, i)]);
    for (struct kw_str rest = kw_envelope_find(call->raw); rest.len;
         rest = kw_envelope_find(kw_str_skip(rest, KW_SEAL_LEN)))
        kw_buf_add(&filter->own, (struct kw_str){rest.ptr, KW_SEAL_LEN});
    return &filter->observer.waiter;
}
