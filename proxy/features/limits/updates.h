/* A pipeline of updates to a full key. Each must be shown to add nothing, so one probe also asks
 * about the commands right behind its own. It asks further ahead while that pays. */
#pragma once

#include "proxy/features/limits/key_writes.h"

/* Zero it first. */
struct kw_updates {
    uint32_t reach;     /* commands to ask about next time */
    uint32_t asked;     /* by the probe in flight */
    uint32_t confirmed; /* the client's next commands, which only update */
    uint64_t key_id;
    struct kw_mark mark;
};

/* Adds questions after those of `call`, and returns their number. */
uint32_t kw_updates_ask(struct kw_updates *updates, struct kw_client *client,
                        const struct kw_call *call, struct kw_buf *questions);

/* Takes the answers that are left after those of `call`. `writes` is NULL unless it passed. */
void kw_updates_learn(struct kw_updates *updates, struct kw_client *client,
                      const struct kw_call *call, const struct kw_key_writes *writes,
                      struct kw_str answers);

/* Reserves for the command in hand if it is a confirmed update. */
bool kw_updates_take(struct kw_updates *updates, uint64_t key_id, struct kw_estimate *estimate,
                     const struct kw_room_request *wanted);
