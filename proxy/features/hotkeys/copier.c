/* Makes a hot key's copies: measures the key, checks that the nodes may hold them, fills them. */
#include "policy/rules/search_index.h"
#include "protocol/write.h"
#include "proxy/features/hotkeys/hot_key.h"

enum {
    MOST_BYTES = 256 << 20,
    /* When a lease runs out, Redis frees the copy in one go unless it is set to do so lazily. */
    MOST_ELEMENTS_FREED_AT_ONCE = 100000,
    AFTER_REFUSAL_MS = 10000,
    AFTER_FAILURE_MS = 2000
};

static void fetch_piece(struct kw_offload *offload);

static void on_stored(struct kw_offload *offload, struct kw_str replies)
{
    struct kw_copies *copies = &offload->copies;
    int64_t length = kw_copy_store_read(replies);
    if (length < 0 || (copies->walk.ended && length != copies->walk.length))
        return kw_offload_fail(offload, AFTER_FAILURE_MS, "a copy could not be written",
                               kw_first_error(replies));
    if (--copies->awaited)
        return;
    if (!copies->walk.ended)
        return fetch_piece(offload);
    copies->made_us = kw_clock_us();
    offload->source_count = copies->count;
    kw_offload_probe_sources(offload);
}

static void on_piece(struct kw_offload *offload, struct kw_str reply)
{
    struct kw_copies *copies = &offload->copies;
    KW_SCOPED_BUF(arguments);
    int64_t count = kw_copy_fetch_read(&copies->walk, reply, &arguments);
    copies->copied += (int64_t)kw_buf_len(&arguments);
    if (count < 0 || arguments.failed || copies->copied > kw_copy_most_bytes(&copies->walk))
        return kw_offload_fail(offload, AFTER_REFUSAL_MS,
                               count < 0 ? "the key could not be read for copying"
                                         : "the key is far larger than Redis estimates",
                               reply);
    copies->stored = true;
    copies->awaited = copies->count;
    for (uint32_t i = 0; i < copies->count; i++) {
        const struct kw_hot_source *source = &offload->sources[i];
        KW_SCOPED_BUF(commands);
        kw_copy_store_write(&commands, &copies->walk, kw_buf_str(&source->name),
                            kw_buf_str(&arguments), count);
        kw_offload_ask(offload, source, &commands, KW_COPY_PIECE_REPLIES, on_stored);
    }
}

static void fetch_piece(struct kw_offload *offload)
{
    KW_SCOPED_BUF(command);
    kw_copy_fetch_write(&command, &offload->copies.walk);
    kw_offload_ask(offload, NULL, &command, 1, on_piece);
}

static bool is_exposed(const struct kw_offload *offload, struct kw_str users)
{
    for (uint32_t i = 0; i < offload->copies.count; i++)
        if (kw_copy_is_exposed(users, kw_buf_str(&offload->sources[i].name), offload->watch.key))
            return true;
    return false;
}

static void on_indexes_defined(struct kw_offload *offload, struct kw_str replies)
{
    for (uint32_t i = 0; i < offload->copies.count; i++)
        if (kw_search_index_covering(replies, kw_buf_str(&offload->sources[i].name)).len)
            return kw_offload_give_up(offload, AFTER_REFUSAL_MS,
                                      "a search index would cover its copies");
    if (kw_first_error(replies).len)
        kw_offload_fail(offload, AFTER_REFUSAL_MS, "copies of a hash need FT.INFO",
                        kw_first_error(replies));
    else
        fetch_piece(offload);
}

static void on_indexes_named(struct kw_offload *offload, struct kw_str reply)
{
    KW_SCOPED_BUF(commands);
    uint32_t count = kw_search_index_ask_definitions(&commands, reply);
    if (count)
        kw_offload_ask(offload, &offload->sources[0], &commands, count, on_indexes_defined);
    else if (kw_reply_is_error(reply) && !kw_reply_is_unknown_command(reply))
        kw_offload_fail(offload, AFTER_REFUSAL_MS, "copies of a hash need FT._LIST", reply);
    else
        fetch_piece(offload);
}

static void check_indexes(struct kw_offload *offload)
{
    if (offload->copies.walk.type != KW_TYPE_HASH)
        return fetch_piece(offload);
    KW_SCOPED_BUF(command);
    kw_search_index_ask_names(&command);
    kw_offload_ask(offload, &offload->sources[0], &command, 1, on_indexes_named);
}

static void on_node_checked(struct kw_offload *offload, struct kw_str replies)
{
    uint32_t copies_there = offload->watch.clustered ? 1 : offload->copies.count;
    const struct kw_copy_walk *walk = &offload->copies.walk;
    struct kw_value memory = kw_value_next(&replies), setting = kw_value_next(&replies);
    bool lazy = !kw_reply_is_error(setting.raw) &&
                kw_str_is(kw_value_field(setting, "lazyfree-lazy-expire").text, "yes");
    if (!kw_copy_fits(memory.text, kw_copy_most_bytes(walk) * copies_there))
        kw_offload_fail(offload, AFTER_REFUSAL_MS, KW_NO_ROOM_FOR_COPIES, memory.raw);
    else if (walk->type != KW_TYPE_STRING && walk->length > MOST_ELEMENTS_FREED_AT_ONCE && !lazy)
        kw_offload_give_up(offload, AFTER_REFUSAL_MS,
                           "copies of a key this large need lazyfree-lazy-expire yes in Redis");
    else if (kw_reply_is_error(replies))
        kw_offload_fail(offload, AFTER_REFUSAL_MS, "copies need ACL LIST", replies);
    else if (is_exposed(offload, replies))
        kw_offload_give_up(offload, AFTER_REFUSAL_MS,
                           "an ACL pattern would reach a copy but not the key");
    else if (!--offload->copies.awaited)
        check_indexes(offload);
}

static void on_measured(struct kw_offload *offload, struct kw_str replies)
{
    struct kw_copies *copies = &offload->copies;
    if (!kw_copy_measure_read(&copies->walk, replies) || copies->walk.bytes > MOST_BYTES)
        return kw_offload_fail(offload, AFTER_REFUSAL_MS,
                               copies->walk.bytes ? "the key is too large to copy"
                                                  : "the key could not be measured",
                               kw_first_error(replies));
    KW_SCOPED_BUF(commands);
    KW_WRITE_COMMAND(&commands, KW_STR("infO"), KW_STR("memory"));
    KW_WRITE_COMMAND(&commands, KW_STR("confiG"), KW_STR("GET"), KW_STR("lazyfree-lazy-expire"));
    KW_WRITE_COMMAND(&commands, KW_STR("acL"), KW_STR("LIST"));
    uint32_t nodes = copies->awaited = offload->watch.clustered ? copies->count : 1;
    for (uint32_t i = 0; i < nodes; i++)
        kw_offload_ask(offload, &offload->sources[i], &commands, 3, on_node_checked);
}

void kw_copier_start(struct kw_offload *offload)
{
    if (!kw_copy_supports(offload->watch.type))
        return kw_offload_give_up(offload, AFTER_REFUSAL_MS, "a key of this type cannot be copied");
    offload->copies.walk =
        (struct kw_copy_walk){.key = offload->watch.key, .type = offload->watch.type};
    KW_SCOPED_BUF(commands);
    kw_copy_measure_write(&commands, &offload->copies.walk);
    kw_offload_ask(offload, NULL, &commands, 2, on_measured);
}
