#include "proxy/conn/clients/barrier.h"

#include "protocol/slot.h"
#include "proxy/conn/clients/replies.h"

#include <utlist.h>

uint64_t kw_key_bit(struct kw_str key)
{
    return UINT64_C(1) << kw_key_slot(key) % 64;
}

void kw_barrier_raise(struct kw_barrier *barrier, struct kw_client *client)
{
    assert(!barrier->client);
    barrier->client = client;
    if (barrier->access == KW_ACCESS_EXCLUSIVE) /* first, where kw_barriers_admit looks */
        DL_PREPEND(client->barriers, barrier);
    else
        DL_APPEND(client->barriers, barrier);
}

void kw_barrier_lower(struct kw_barrier *barrier)
{
    struct kw_client *client = barrier->client;
    assert(client);
    DL_DELETE(client->barriers, barrier);
    barrier->client = NULL;
    kw_client_progress(client);
}

/* A command with no key, such as FLUSHDB or EXEC, may concern any. */
static bool conflicts(const struct kw_barrier *barrier, const struct kw_call *call)
{
    if (barrier->access == KW_ACCESS_READS && call->command->flags & KW_READS)
        return false;
    if (barrier->keys == KW_EVERY_KEY)
        return true;
    struct kw_keys keys = kw_call_keys(call);
    if (!kw_keys_count(keys))
        return true;
    for (uint32_t at = 0; at < kw_keys_count(keys); at++)
        if (barrier->keys & kw_key_bit(call->argv[kw_keys_at(keys, at)]))
            return true;
    return false;
}

__attribute__((noinline)) static bool all_admit(struct kw_client *client,
                                                const struct kw_call *call)
{
    struct kw_barrier *barrier, *next;
    DL_FOREACH_SAFE (client->barriers, barrier, next)
        if (barrier->client && /* an `admits` may have lowered it */
            conflicts(barrier, call) && !(barrier->admits && barrier->admits(barrier, call)))
            return false;
    return true;
}

/* Small, so that the linker puts it in line: a client with no barrier costs one test. */
bool kw_barriers_admit(struct kw_client *client, const struct kw_call *call)
{
    return KW_LIKELY(!client->barriers) ||
           (client->barriers->access != KW_ACCESS_EXCLUSIVE && (!call || all_admit(client, call)));
}

void kw_client_hold(struct kw_client *client)
{
    if (!client->holds++)
        kw_barrier_raise(&client->hold, client);
}

void kw_client_release(struct kw_client *client)
{
    assert(client->holds);
    if (!--client->holds)
        kw_barrier_lower(&client->hold);
}

void kw_client_park(struct kw_client *client, struct kw_parked *list)
{
    assert(!client->prev_parked);
    kw_client_hold(client);
    DL_APPEND2(list->first, client, prev_parked, next_parked);
}

void kw_parked_release(struct kw_parked *list)
{
    for (; list->first; list->first = list->first->next_parked) {
        list->first->prev_parked = NULL;
        kw_client_release(list->first);
    }
}
