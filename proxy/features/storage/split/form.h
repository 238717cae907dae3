/* Hashes and sets that are split into buckets, under a marker that stands in the key's place. These
 * are the members of their row in the table of stored forms. plan.h lists the ways that a command
 * can take. */
#pragma once

#include "proxy/features/storage/split/state.h"

extern const enum kw_command_id kw_split_watches[];

bool kw_split_in_use(const struct kw_lease *lease);
void kw_split_on_registry_read(const struct kw_lease *lease);
bool kw_may_be_split(const struct kw_client *client, struct kw_str key);
struct kw_str kw_split_sort_refusal(const struct kw_client *client, struct kw_str pattern);
bool kw_split_ready(struct kw_request *request);
enum kw_verdict kw_split_screen(struct kw_request *request);
enum kw_verdict kw_split_run(struct kw_request *request);
bool kw_split_overwrite(struct kw_client *client, const struct kw_call *call, kw_send_fn *send,
                        struct kw_waiter *to);
void kw_split_notice(struct kw_notice *notice);
void kw_split_consider(struct kw_pool *pool, struct kw_str key);
