#include "proxy/conn/session/auth_check.h"

#include "protocol/write.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/link_life.h"

#include <errno.h>
#include <utlist.h>

enum {
    RETRY_US = 20 * 1000
};

struct question {
    struct kw_login *login;
    bool bare;
    uint64_t asked_ms;
    struct kw_ticket *tickets;
    struct question *prev, *next;
};

struct kw_auth_check {
    struct kw_worker *worker;
    struct kw_link *link;
    struct question *current, *queue;
    struct kw_waiter waiter;
    struct kw_task step;
    struct kw_buf verdict; /* on the current question, once it has one */
    bool wants_password;
};

static void on_lost(struct kw_link *link)
{
    ((struct kw_auth_check *)link->context)->link = NULL;
}

static const struct kw_link_owner owner = {.lost = on_lost};

/* Leaves a node that has been passed over. A question that it has not answered is asked again. */
void kw_auth_check_tick(struct kw_worker *worker)
{
    struct kw_auth_check *gate = worker->gate;
    struct kw_link *link = gate->link;
    if (!link || link->node == worker->backend->primary)
        return;
    if (gate->current && link->established)
        gate->current->asked_ms = kw_now_ms(worker);
    gate->link = NULL;
    kw_link_close(link);
}

/* One question at a time: Redis drops a connection that piles up replies before it has logged in.
 * RESET makes the link a new connection again, and HELLO then fails if a password is needed. */
static void ask(struct kw_auth_check *gate)
{
    struct kw_worker *worker = gate->worker;
    const struct kw_login *login = gate->current->login;
    kw_auth_check_tick(worker);
    if (!gate->link && (gate->link = kw_link_new(worker, NULL, worker->backend->primary)))
        kw_link_own(gate->link, &owner, gate);

    KW_SCOPED_BUF(commands);
    bool hello = !login->password.ptr || kw_topology_is_wanted(worker);
    if (!login->password.ptr)
        KW_WRITE_COMMAND(&commands, KW_STR("reseT"));
    else if (gate->current->bare)
        KW_WRITE_COMMAND(&commands, KW_STR("AUTH"), login->password);
    else
        KW_WRITE_COMMAND(&commands, KW_STR("AUTH"), login->user, login->password);
    if (hello)
        KW_WRITE_COMMAND(&commands, KW_STR("hellO"), KW_STR("2"));
    if (gate->link && !commands.failed)
        kw_link_send(gate->link, NULL, kw_buf_str(&commands), 1 + hello, &gate->waiter);
    else
        kw_waiter_done(&gate->waiter, KW_REPLY_UNREACHABLE);
}

static void announce(struct kw_auth_check *gate)
{
    struct question *question = gate->current;
    for (struct kw_ticket *ticket = question->tickets, *next; ticket; ticket = next) {
        next = ticket->next;
        kw_waiter_done(ticket->waiter, kw_written(&gate->verdict));
    }
    kw_login_unref(question->login);
    free(question);
    gate->current = NULL;
    kw_buf_clear(&gate->verdict);
}

static void step(struct kw_task *task)
{
    struct kw_auth_check *gate = KW_CONTAINER(task, struct kw_auth_check, step);
    if (kw_buf_len(&gate->verdict) || gate->verdict.failed) {
        if (kw_topology_wait(gate->worker, task))
            return;
        announce(gate);
    }
    if (!gate->current && (gate->current = gate->queue))
        DL_DELETE(gate->queue, gate->current);
    if (gate->current)
        ask(gate);
}

static struct kw_str judge(struct kw_auth_check *gate, struct kw_str replies)
{
    struct kw_login *login = gate->current->login;
    struct kw_str first = kw_value_next(&replies).raw, hello = kw_value_next(&replies).raw;
    if (!login->password.ptr && kw_reply_is_unknown_command(first))
        return KW_STR("-UNSUPPORTED keyweir needs the RESET command, which Redis has from 6.2\r\n");
    if (kw_reply_is_error(first))
        return first;
    if (!login->password.ptr)
        gate->wants_password = kw_reply_has_code(hello, "NOAUTH");
    if (kw_reply_is_error(hello))
        return hello;
    login->refused = false;
    kw_backend_reached(gate->worker, gate->worker->backend->replying->node);
    if (hello.len)
        kw_backend_greeted(gate->worker, login, hello);
    return KW_REPLY_OK;
}

static void on_replies(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_auth_check *gate = KW_CONTAINER(waiter, struct kw_auth_check, waiter);
    struct kw_worker *worker = gate->worker;
    if (!kw_reply_is_loss(replies)) {
        kw_buf_add(&gate->verdict, judge(gate, replies));
    } else if (!worker->stopping && kw_now_ms(worker) - gate->current->asked_ms <
                                        worker->config->backend.connect_timeout) {
        kw_task_after(worker, &gate->step, RETRY_US);
        return;
    } else {
        kw_buf_add(&gate->verdict, KW_REPLY_UNREACHABLE);
    }
    kw_task_defer(worker, &gate->step);
}

void kw_auth_check_ask(struct kw_login *login, bool bare, struct kw_ticket *ticket)
{
    struct kw_auth_check *gate = login->worker->gate;
    struct question *question = gate->queue;
    while (question && (question->login != login || question->bare != bare))
        question = question->next;
    if (!question) {
        if (!(question = malloc(sizeof *question))) {
            kw_waiter_done(ticket->waiter, KW_REPLY_NO_MEMORY);
            return;
        }
        *question = (struct question){login, bare, kw_now_ms(gate->worker), NULL, NULL, NULL};
        login->refs++;
        DL_APPEND(gate->queue, question);
    }
    LL_PREPEND(question->tickets, ticket);
    if (!gate->current)
        kw_task_defer(gate->worker, &gate->step);
}

struct client_check {
    struct kw_waiter waiter;
    struct kw_ticket ticket;
    struct kw_client *client;
    kw_auth_fn *done;
};

static void on_client_checked(struct kw_waiter *waiter, struct kw_str verdict)
{
    struct client_check *check = KW_CONTAINER(waiter, struct client_check, waiter);
    check->done(check->client, verdict);
    kw_client_release(check->client);
    free(check);
}

void kw_auth_check_client(struct kw_client *client, kw_auth_fn *done)
{
    struct client_check *check = malloc(sizeof *check);
    if (!check) {
        kw_client_close(client);
        return;
    }
    *check = (struct client_check){{on_client_checked}, {&check->waiter, NULL}, client, done};
    kw_client_hold(client);
    kw_auth_check_ask(client->pool->login, false, &check->ticket);
}

bool kw_auth_check_wants_password(const struct kw_worker *worker)
{
    return worker->gate->wants_password;
}

int kw_auth_check_start(struct kw_worker *worker)
{
    if (!(worker->gate = malloc(sizeof *worker->gate)))
        return -ENOMEM;
    *worker->gate =
        (struct kw_auth_check){.worker = worker, .waiter = {on_replies}, .step.run = step};
    return 0;
}

void kw_auth_check_stop(struct kw_worker *worker)
{
    kw_buf_free(&worker->gate->verdict);
    free(worker->gate);
}
