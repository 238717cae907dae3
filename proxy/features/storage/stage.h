/* What the storage stage offers to the stored forms, which do not know each other. */
#pragma once

#include "protocol/write.h"
#include "proxy/pipeline/request.h"
#include "proxy/shared/forms.h"
#include "proxy/shared/registry.h"

/* What `owner`, such as a form, has found out about the request in `ready`: `size` bytes, zeroed at
 * first, or NULL if memory has run out. A callback may use it only while the client is open. */
void *kw_storage_state(struct kw_request *request, const void *owner, size_t size);

/* The same if it has been made, or else NULL. */
void *kw_storage_state_find(const struct kw_request *request, const void *owner);

/* Whether the key may be in a form other than this one, which may be NULL. */
bool kw_other_form_may_hold(const struct kw_stored_form *form, const struct kw_client *client,
                            struct kw_str key);

/* In place of kw_route, for a client's call that goes to Redis as it is. */
void kw_storage_send(struct kw_client *client, const struct kw_call *call, struct kw_waiter *to);

/* A call made from a RESP array of bulk strings: free() it. NULL if memory has run out. */
struct kw_call *kw_call_of_raw(struct kw_str raw);

/* Routes one command that a form has written, as the client's. */
void kw_route_written(struct kw_client *client, const struct kw_buf *command, struct kw_waiter *to);
