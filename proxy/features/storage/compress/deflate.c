/* The first stage: puts the values of SET and its kin in envelopes. */
#include "protocol/write.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/compress/state.h"
#include "proxy/pipeline/feature.h"
#include "proxy/shared/registry_patterns.h"

enum {
    /* Up to this size a value is deflated in full, so that a refusal can give its stored size. */
    ALWAYS_FINISHED = 1024 * 1024
};

/* The values of a call are at `first`, and every second argument after it. */
struct values {
    uint32_t first, end;
    bool paired; /* with a key each */
};

static struct values values_of(const struct kw_call *call, uint32_t readable)
{
    const struct kw_stores *stores = &call->command->stores;
    if (!kw_command_sets_strings(call->command))
        return (struct values){0};
    struct kw_groups groups = kw_call_stored(call, readable);
    return (struct values){groups.first + stores->skip, groups.first + groups.count * stores->width,
                           stores->repeats};
}

static struct kw_str key_of(const struct kw_call *call, struct values values, uint32_t at)
{
    return call->argv[values.paired ? at - 1 : 1];
}

static bool rule_deflates(const struct kw_client *client, struct kw_str key, size_t len)
{
    return client->worker->config->policy->summary.has_compress && len >= KW_LEAST_DEFLATED &&
           len <= KW_MOST_DEFLATED && len > kw_client_rule(client, key)->compress;
}

/* Whether a command that is still arriving has a value whose stored size is not known yet. */
static bool awaits_value(const struct kw_client *client, const struct kw_call *call, uint32_t known)
{
    struct values values = values_of(call, known - !call->argv[known - 1].ptr);
    bool awaits = false;
    for (uint32_t at = values.first; at < KW_MIN(values.end, known); at += 2) {
        struct kw_str key = key_of(call, values, at);
        if (rule_deflates(client, key, call->argv[at].len))
            awaits = true;
        else if (call->argv[at].len > KW_MOST_DEFLATED)
            return false;
    }
    return awaits;
}

/* Every proxy must know that a key may hold an envelope before one is stored there. */
static bool ready(struct kw_request *request)
{
    struct kw_client *client = request->client;
    const struct kw_call *call = request->call;
    if (!kw_lease_ready(client))
        return false;
    struct values values = values_of(call, call->argc);
    for (uint32_t at = values.first; at < values.end; at += 2) {
        struct kw_str key = key_of(call, values, at);
        if (rule_deflates(client, key, call->argv[at].len) &&
            !kw_pattern_ready(client, &kw_compressed_values, key, kw_scope_pattern(client, key)))
            return false;
    }
    return true;
}

static void add_envelope(struct kw_client *client, struct kw_buf *out, struct kw_str key,
                         struct kw_str value)
{
    struct kw_worker *worker = client->worker;
    size_t before = kw_buf_len(out);
    if (rule_deflates(client, key, value.len) &&
        kw_pattern_use(client, &kw_compressed_values, key)) {
        struct kw_limit limit = kw_client_rule(client, key)->max_value;
        uint64_t most = limit.mode == KW_LIMIT_ENFORCE ? limit.value : KW_UNLIMITED;
        if (kw_envelope_deflate(&worker->compress->codec, out, key, value,
                                KW_MAX(most, ALWAYS_FINISHED))) {
            KW_METRIC(worker, values_compressed)++;
            KW_METRIC(worker, compression_saved_bytes) += value.len - (kw_buf_len(out) - before);
            return;
        }
    }
    if (kw_envelope_is_for(key, value)) {
        kw_scope_add(client, key);
        kw_envelope_start_plain(out, key);
        kw_buf_add(out, value);
    }
}

/* Returns the call with its envelopes, or NULL if it needs none or envelopes->failed is set. */
static struct kw_call *with_envelopes(struct kw_client *client, const struct kw_call *call,
                                      struct kw_buf *envelopes)
{
    struct values values = values_of(call, call->argc);
    struct kw_str *argv = NULL;
    for (uint32_t at = values.first; at < values.end && !envelopes->failed; at += 2) {
        size_t before = kw_buf_len(envelopes);
        add_envelope(client, envelopes, key_of(call, values, at), call->argv[at]);
        if (kw_buf_len(envelopes) == before)
            continue;
        if (!argv && (argv = malloc(call->argc * sizeof *argv)))
            memcpy(argv, call->argv, call->argc * sizeof *argv);
        if (argv) /* the buffer may yet move */
            argv[at] = (struct kw_str){NULL, kw_buf_len(envelopes) - before};
        envelopes->failed |= !argv;
    }
    if (!argv)
        return NULL;
    const char *next = envelopes->data;
    for (uint32_t at = values.first; at < values.end; at += 2) {
        if (!argv[at].ptr) {
            argv[at].ptr = next;
            next += argv[at].len;
        }
    }
    struct kw_call *changed = envelopes->failed ? NULL : kw_call_new(argv, call->argc);
    envelopes->failed = !changed;
    free(argv);
    return changed;
}

/* It also wants a value that a read could take for an envelope, to put it inside a real one. */
inline bool kw_compress_wants(struct kw_client *client, const struct kw_call *call)
{
    if (KW_LIKELY(!kw_command_sets_strings(call->command)))
        return false;
    for (uint32_t at = 2; at < call->argc; at++)
        if (call->argv[at].len >= KW_SEAL_LEN && call->argv[at].ptr[0] == KW_ENVELOPE_MAGIC[0])
            return true;
    return client->worker->config->policy->summary.has_compress;
}

static enum kw_verdict run(struct kw_request *request)
{
    KW_SCOPED_BUF(envelopes);
    struct kw_call *changed = with_envelopes(request->client, request->call, &envelopes);
    if (changed)
        kw_request_rewrite(request, changed);
    return envelopes.failed ? kw_request_answer(request, KW_REPLY_NO_MEMORY) : KW_NEXT;
}

static void on_partial(struct kw_partial *partial)
{
    partial->size_unknown =
        awaits_value(partial->client, &partial->frame->call, partial->frame->known);
}

const struct kw_stage kw_compress_stage = {
    .ready = ready, .run = run, .on_partial = on_partial, .on_marked = kw_inflate_reply};
