/* Counts, lists and logs refusals and big keys. */
#pragma once

#include "proxy/features/limits/state.h"

/* A key, and the client that brought it to notice. */
struct kw_key_context {
    struct kw_worker *worker;
    uint32_t db;
    struct kw_str key;
    struct kw_sender sender;
};

struct kw_key_context kw_key_context_of(const struct kw_client *client, uint32_t db,
                                        struct kw_str key);

/* `count` commands were refused, or would have been. */
void kw_record_breach(const struct kw_key_context *context, const struct kw_command *command,
                      const struct kw_breach *breach, uint64_t count);
void kw_record_call(const struct kw_client *client, const struct kw_call *call,
                    const struct kw_breach *breach);

/* Lists the key if it is past one of the rule's limits, and otherwise takes it off the list. With
 * a sender whose id is 0, only what is listed already is brought up to date. */
void kw_record_size(const struct kw_key_context *context, const struct kw_rule *rule,
                    enum kw_key_type type, struct kw_size size, const char *source);

/* The same for a size that may be incomplete, and so says nothing unless it is big. */
void kw_record_size_seen(const struct kw_client *client, uint32_t db, struct kw_str key,
                         enum kw_key_type type, struct kw_size size, const char *source);

void kw_record_unchecked(const struct kw_client *client);

/* Says how many lines were held back. */
void kw_records_tick(struct kw_worker *worker);
