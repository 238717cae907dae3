#include "proxy/features/limits/updates.h"

#include "proxy/features/limits/checks.h"

enum {
    LONGEST_REACH = 256
};

/* The client's input after the command in hand. */
static struct kw_str following(struct kw_client *client)
{
    struct kw_str rest = client->upcoming;
    struct kw_call call;
    return kw_limits_parse(client->worker, &rest, &call) ? rest : KW_STR("");
}

/* Takes the next command if it is like `first`, and sure to be checked for growth. */
static bool take_alike(struct kw_client *client, const struct kw_call *first, struct kw_str *rest,
                       struct kw_call *call)
{
    return kw_limits_parse(client->worker, rest, call) &&
           call->command->effect == KW_EFFECT_MEMBERS &&
           call->command->type == first->command->type &&
           call->raw.len <= client->worker->limits->least_size &&
           kw_growth_needs_check(client, call) && kw_str_equal(call->argv[1], first->argv[1]);
}

uint32_t kw_updates_ask(struct kw_updates *updates, struct kw_client *client,
                        const struct kw_call *call, struct kw_buf *questions)
{
    struct kw_str rest = updates->reach ? following(client) : KW_STR("");
    struct kw_call next;
    uint32_t count = 0;
    for (updates->asked = 0;
         updates->asked < updates->reach && take_alike(client, call, &rest, &next);
         updates->asked++)
        count += kw_forecast_ask(next.command->type, next.argv[1], &next, questions);
    return count;
}

void kw_updates_learn(struct kw_updates *updates, struct kw_client *client,
                      const struct kw_call *call, const struct kw_key_writes *writes,
                      struct kw_str answers)
{
    uint32_t asked = writes && writes->precise ? updates->asked : 0;
    struct kw_str rest = asked ? following(client) : KW_STR("");
    struct kw_call next;
    updates->asked = updates->confirmed = 0;
    while (updates->confirmed < asked && take_alike(client, call, &rest, &next) &&
           kw_call_names_exist(&next, 0, &answers))
        updates->confirmed++;
    bool paid = writes && updates->confirmed == asked;
    updates->reach = paid ? KW_MIN(updates->reach * 2 + 1, (uint32_t)LONGEST_REACH) : 0;
    if (updates->confirmed) {
        updates->key_id = kw_key_id(client->db, call->argv[1]);
        updates->mark = writes->mark;
    }
}

bool kw_updates_take(struct kw_updates *updates, uint64_t key_id, struct kw_estimate *estimate,
                     const struct kw_room_request *wanted)
{
    bool holds = updates->confirmed && updates->key_id == key_id &&
                 kw_estimate_update(estimate, wanted, &updates->mark);
    updates->confirmed = holds ? updates->confirmed - 1 : 0;
    return holds;
}
