/* Asks every Sentinel for the primary, several times a second, and believes the newest epoch.
 * Sentinel announces a switch only when the failover has ended, and until then the old primary
 * accepts writes that it will lose; asking shows the new one as soon as it is promoted. */

#include "protocol/write.h"
#include "proxy/conn/links/backend.h"
#include "proxy/conn/links/link_life.h"
#include "proxy/runtime/log.h"

#include <errno.h>

enum {
    SILENCE_MS = 3000,
    RETRY_MS = 500,
    /* Sentinels that were set up anew count their epochs from zero. */
    FORGET_EPOCH_MS = 10 * 1000
};

struct sentinel {
    struct kw_waiter waiter;
    struct kw_worker *worker;
    struct kw_node *node;
    struct kw_link *link;
    bool asking, complained;
    uint64_t next_ms;
};

struct kw_sentinels {
    int64_t epoch;
    uint64_t confirmed_ms; /* when a Sentinel last named the primary in use */
    size_t count;
    struct sentinel each[];
};

static void on_lost(struct kw_link *link)
{
    struct sentinel *sentinel = link->context;
    sentinel->link = NULL;
    sentinel->next_ms = kw_now_ms(link->worker) + RETRY_MS;
}

static const struct kw_link_owner owner = {.lost = on_lost};

static void believe(struct kw_worker *worker, struct kw_node *named, int64_t epoch)
{
    struct kw_sentinels *all = worker->backend->sentinels;
    struct kw_node *old = worker->backend->primary;
    bool forgotten = !old->address.host || kw_now_ms(worker) - all->confirmed_ms > FORGET_EPOCH_MS;
    if (named != old && epoch <= all->epoch && !forgotten)
        return;
    all->epoch = named == old ? KW_MAX(all->epoch, epoch) : epoch;
    all->confirmed_ms = kw_now_ms(worker);
    if (named == old)
        return;
    if (worker->control)
        kw_log(KW_LOG_INFO, "Sentinel names %s as the primary", named->name);
    kw_backend_set_primary(worker, named);
    kw_links_leave_primary(worker, old);
}

static void on_answer(struct kw_waiter *waiter, struct kw_str replies)
{
    struct sentinel *sentinel = KW_CONTAINER(waiter, struct sentinel, waiter);
    struct kw_worker *worker = sentinel->worker;
    sentinel->asking = false;
    if (kw_reply_is_loss(replies))
        return;
    struct kw_value state = kw_value_next(&replies), address = kw_value_next(&replies);
    struct kw_str host = kw_value_next(&address.items).text;
    int64_t port, epoch;
    if (kw_str_to_int(kw_value_next(&address.items).text, &port) && port > 0 &&
        port <= UINT16_MAX && kw_str_to_int(kw_value_field(state, "config-epoch").text, &epoch)) {
        struct kw_node *named = kw_backend_find(worker, host, (int)port);
        if (named)
            believe(worker, named, epoch);
        sentinel->complained = false;
    } else if (!sentinel->complained && worker->control) {
        kw_log(KW_LOG_WARNING, "Sentinel %s names no primary for %s: %.*s", sentinel->node->name,
               worker->config->backend.url.sentinel_name, (int)state.text.len, state.text.ptr);
        sentinel->complained = true;
    }
}

static void ask(struct sentinel *sentinel)
{
    struct kw_worker *worker = sentinel->worker;
    const struct kw_backend_config *config = &worker->config->backend;
    if (!sentinel->link) {
        struct kw_login *login =
            kw_login_for_proxy(worker, config->sentinel_user, config->sentinel_password);
        sentinel->link = kw_link_open(kw_pool_get(login, 0, 2), sentinel->node, &owner, sentinel);
        kw_login_unref(login);
    }
    /* In this order, a promotion between the two cannot give the old address a new epoch. */
    KW_SCOPED_BUF(question);
    struct kw_str name = kw_str_of(config->url.sentinel_name);
    KW_WRITE_COMMAND(&question, KW_STR("SENTINEL"), KW_STR("MASTER"), name);
    KW_WRITE_COMMAND(&question, KW_STR("SENTINEL"), KW_STR("GET-MASTER-ADDR-BY-NAME"), name);
    sentinel->asking = sentinel->link && !question.failed;
    if (sentinel->asking)
        kw_link_send(sentinel->link, NULL, kw_buf_str(&question), 2, &sentinel->waiter);
}

void kw_sentinels_tick(struct kw_worker *worker)
{
    struct kw_sentinels *all = worker->backend->sentinels;
    for (size_t i = 0; all && i < all->count; i++) {
        struct sentinel *sentinel = &all->each[i];
        if (!sentinel->asking && kw_now_ms(worker) >= sentinel->next_ms)
            ask(sentinel);
        else if (sentinel->link && kw_now_ms(worker) - sentinel->link->progress_ms > SILENCE_MS)
            kw_link_lose(sentinel->link, "the Sentinel does not answer");
    }
}

int kw_sentinels_start(struct kw_worker *worker)
{
    size_t count = worker->config->backend.url.addresses.count;
    struct kw_sentinels *all = calloc(1, sizeof *all + count * sizeof all->each[0]);
    if (!all)
        return -ENOMEM;
    all->count = count;
    for (size_t i = 0; i < count; i++)
        all->each[i] = (struct sentinel){
            .waiter = {on_answer}, .worker = worker, .node = worker->backend->nodes[i]};
    worker->backend->sentinels = all;
    kw_sentinels_tick(worker);
    return 0;
}
