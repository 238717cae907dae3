#include "proxy/shared/registry_patterns.h"

#include "policy/bigkeys/scripts.h"
#include "policy/rules/glob.h"
#include "proxy/pipeline/query.h"
#include "proxy/runtime/random.h"

#include <utlist.h>

enum {
    REFUSED_RETRY_MS = 2000,
    LINGER_MS = 10 * 60 * 1000 /* of a pattern that went unannounced: flushed, or evicted */
};

struct kw_pattern {
    struct kw_str field, glob;
    const struct kw_stored_form *form;
    struct kw_lease *lease;
    int64_t since; /* its stored value; 0 if it is not listed, or merge --all is closing it */
    bool listed, closing;
    bool asking;         /* that Redis list it */
    uint64_t granted_ms; /* when Redis last did so */
    uint64_t seen_ms;    /* when it was added, or last known to be in Redis */
    uint64_t visible_ms; /* when every proxy will know of it; 0 if that is not known */
    uint64_t used_ms;    /* when a key under it was last stored in the form */
    uint64_t warn_after_ms;
    struct kw_waiter waiter;
    struct kw_pattern *next;
    char bytes[];
};

static struct kw_pattern *match(const struct kw_lease *lease, const struct kw_stored_form *form,
                                struct kw_str key)
{
    struct kw_pattern *best = NULL;
    for (struct kw_pattern *each = lease->patterns; each; each = each->next)
        if (each->form == form && (!best || (each->visible_ms && !best->visible_ms)) &&
            kw_glob_match(each->glob, key))
            best = each;
    return best && !kw_name_is_hidden(key) ? best : NULL;
}

bool kw_patterns_any(const struct kw_lease *lease, const struct kw_stored_form *form,
                     kw_glob_test *test, struct kw_str subject)
{
    for (; lease; lease = lease->first_db)
        for (const struct kw_pattern *each = lease->patterns; each; each = each->next)
            if (each->form == form && (!test || test(each->glob, subject)))
                return true;
    return false;
}

static void take_listing(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_pattern *pattern = KW_CONTAINER(waiter, struct kw_pattern, waiter);
    struct kw_lease *lease = pattern->lease;
    uint64_t now = kw_now_ms(lease->worker);
    struct kw_value result = kw_value_of(reply);
    pattern->asking = false;
    if (result.type == '*') {
        int64_t age_ms = kw_value_next(&result.items).number;
        pattern->visible_ms = now + KW_LEASE_MS - KW_MIN(KW_MAX(age_ms, 0), KW_LEASE_MS);
        pattern->seen_ms = pattern->granted_ms = now;
        pattern->closing = false;
    } else {
        lease->list_after_ms = now + REFUSED_RETRY_MS;
        if (now >= pattern->warn_after_ms && pattern->form->on_pattern_refused) {
            pattern->warn_after_ms = now + LINGER_MS;
            pattern->form->on_pattern_refused(lease, result.text);
        }
    }
    kw_parked_release(&lease->awaiting_patterns);
}

static void ask_to_list(struct kw_pattern *pattern)
{
    struct kw_lease *lease = pattern->lease;
    struct kw_worker *worker = lease->worker;
    if (pattern->asking || worker->stopping || kw_now_ms(worker) < lease->list_after_ms)
        return;
    pattern->asking = true;
    KW_SCOPED_BUF(command);
    kw_script_start(&command, &kw_script_cover, 1, 2);
    kw_write_bulk(&command, KW_REGISTRY);
    kw_write_bulk(&command, pattern->field);
    kw_write_random(worker, &command);
    kw_ask(kw_pool_of_proxy(worker, lease->db, 2), KW_REGISTRY, &command, 1, &pattern->waiter);
}

/* NULL if memory has run out. */
static struct kw_pattern *find_or_add(struct kw_lease *lease, const struct kw_stored_form *form,
                                      struct kw_str glob)
{
    struct kw_str prefix = kw_str_of(form->registry_prefix);
    struct kw_pattern *pattern;
    LL_FOREACH (lease->patterns, pattern)
        if (pattern->form == form && kw_str_equal(pattern->glob, glob))
            return pattern;
    if (!(pattern = malloc(sizeof *pattern + prefix.len + glob.len)))
        return NULL;
    *pattern = (struct kw_pattern){.field = {pattern->bytes, prefix.len + glob.len},
                                   .glob = {pattern->bytes + prefix.len, glob.len},
                                   .form = form,
                                   .lease = lease,
                                   .seen_ms = kw_now_ms(lease->worker),
                                   .waiter.done = take_listing};
    memcpy(mempcpy(pattern->bytes, prefix.ptr, prefix.len), glob.ptr, glob.len);
    LL_APPEND(lease->patterns, pattern);
    kw_leases_refresh(lease->worker);
    return pattern;
}

static void release_clients(struct kw_task *task)
{
    kw_parked_release(&KW_CONTAINER(task, struct kw_lease, patterns_visible)->awaiting_patterns);
}

/* Returns whether there was something to wait for. */
static bool park_until_visible(const struct kw_pattern *pattern, struct kw_client *client)
{
    uint64_t now = kw_now_ms(client->worker);
    if (!pattern || (!pattern->asking && pattern->visible_ms <= now))
        return false;
    struct kw_task *timer = &pattern->lease->patterns_visible;
    kw_client_park(client, &pattern->lease->awaiting_patterns);
    timer->run = release_clients;
    if (!pattern->asking && !timer->queue)
        kw_task_after(client->worker, timer, 1000 * (pattern->visible_ms - now + 1));
    return true;
}

bool kw_pattern_ready(struct kw_client *client, const struct kw_stored_form *form,
                      struct kw_str key, struct kw_str glob)
{
    if (kw_name_is_hidden(key) || client->worker->stopping)
        return true;
    for (struct kw_lease *lease = kw_lease_of(client); lease; lease = lease->first_db) {
        struct kw_pattern *pattern = match(lease, form, key);
        if ((pattern || (pattern = find_or_add(lease, form, glob))) && !pattern->visible_ms)
            ask_to_list(pattern);
    }
    for (struct kw_lease *lease = kw_lease_of(client); lease; lease = lease->first_db)
        if (park_until_visible(match(lease, form, key), client))
            return false;
    return true;
}

/* Only the client's own db decides, so a login that is kept out of db 0 can still use the form. */
bool kw_pattern_use(struct kw_client *client, const struct kw_stored_form *form, struct kw_str key)
{
    struct kw_lease *own = kw_lease_of(client);
    struct kw_pattern *pattern = own ? match(own, form, key) : NULL;
    uint64_t now = kw_now_ms(client->worker);
    if (!pattern || !pattern->visible_ms || now < pattern->visible_ms || now >= own->until_ms)
        return false;
    for (struct kw_lease *lease = own; lease; lease = lease->first_db)
        if ((pattern = match(lease, form, key)))
            pattern->used_ms = lease->pattern_used_ms = now;
    return true;
}

bool kw_pattern_restore(struct kw_lease *lease, const struct kw_stored_form *form,
                        struct kw_str key, const struct kw_str *glob)
{
    struct kw_pattern *pattern = match(lease, form, key);
    if (!pattern && glob)
        pattern = find_or_add(lease, form, *glob);
    if (pattern && !pattern->listed && !pattern->visible_ms)
        ask_to_list(pattern);
    return pattern;
}

/* Returns false if memory has run out. */
static bool take_field(struct kw_lease *lease, struct kw_str field, struct kw_str value)
{
    KW_EACH_FORM (form, registry_prefix) {
        struct kw_str prefix = kw_str_of((*form)->registry_prefix);
        if (!kw_str_starts(field, prefix))
            continue;
        struct kw_pattern *pattern = find_or_add(lease, *form, kw_str_skip(field, prefix.len));
        if (!pattern)
            return false;
        int64_t since;
        pattern->closing = !kw_str_to_int(value, &since);
        since = pattern->closing ? 0 : since;
        if (pattern->closing || (pattern->since && pattern->since != since))
            pattern->visible_ms = 0;
        pattern->since = since;
        pattern->listed = true;
    }
    return true;
}

static void note_missing(struct kw_pattern *pattern)
{
    struct kw_lease *lease = pattern->lease;
    /* A listing that was granted after this read was sent is not in it yet. */
    if (!pattern->since && pattern->visible_ms && pattern->granted_ms >= lease->asked_ms)
        return;
    pattern->since = 0;
    pattern->visible_ms = 0;
    if (pattern->used_ms && pattern->used_ms + KW_LEASE_MS > lease->asked_ms)
        ask_to_list(pattern);
    pattern->used_ms = 0;
}

bool kw_lease_update_patterns(struct kw_lease *lease, struct kw_value fields)
{
    uint64_t now = kw_now_ms(lease->worker);
    struct kw_pattern *pattern, *next;
    LL_FOREACH (lease->patterns, pattern) {
        if (pattern->listed)
            pattern->seen_ms = now;
        pattern->listed = false;
    }
    bool complete = true;
    for (int64_t left = fields.number; left >= 2; left -= 2) {
        struct kw_str field = kw_value_next(&fields.items).text;
        complete &= take_field(lease, field, kw_value_next(&fields.items).text);
    }
    LL_FOREACH_SAFE (lease->patterns, pattern, next) {
        if (pattern->listed)
            continue;
        note_missing(pattern);
        if (!pattern->asking && (pattern->closing || now >= pattern->seen_ms + LINGER_MS)) {
            LL_DELETE(lease->patterns, pattern);
            free(pattern);
        }
    }
    return complete;
}

void kw_lease_free_patterns(struct kw_lease *lease)
{
    struct kw_pattern *pattern, *next;
    LL_FOREACH_SAFE (lease->patterns, pattern, next)
        free(pattern);
    kw_task_cancel(&lease->patterns_visible);
    kw_parked_release(&lease->awaiting_patterns);
}
