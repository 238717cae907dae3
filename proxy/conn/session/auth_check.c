#include "proxy/conn/session/auth_check.h"

#include "protocol/write.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/conn/links/link_life.h"

#include <utlist.h>

enum {
    RETRY_US = 20 * 1000
};

struct asker {
    struct kw_client *client;
    kw_auth_fn *done;
    void *context;
    struct asker *next;
};

struct question {
    struct kw_login *login;
    bool bare;
    uint64_t asked_ms;
    struct asker *askers;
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

/* Leaves a node that has been passed over. A question that it has not answered is asked again. */
void kw_auth_check_tick(struct kw_worker *worker)
{
    struct kw_auth_check *checker = worker->auth_check;
    struct kw_link *link = checker ? checker->link : NULL;
    if (!link || link->node == worker->backend->primary)
        return;
    if (checker->current && link->established)
        checker->current->asked_ms = kw_now_ms(worker);
    kw_link_clear(&checker->link);
}

/* One question at a time: Redis drops a connection that piles up replies before it has logged in.
 * RESET makes the link a new connection again, and HELLO then fails if a password is needed. */
static void ask(struct kw_auth_check *checker)
{
    struct kw_worker *worker = checker->worker;
    const struct kw_login *login = checker->current->login;
    kw_auth_check_tick(worker);
    if (!checker->link && (checker->link = kw_link_new(worker, NULL, worker->backend->primary)))
        kw_link_own(checker->link, &kw_link_variable, &checker->link);

    KW_SCOPED_BUF(commands);
    bool hello = !login->password.ptr || kw_topology_is_wanted(worker);
    if (!login->password.ptr)
        KW_WRITE_COMMAND(&commands, KW_STR("reseT"));
    else if (checker->current->bare)
        KW_WRITE_COMMAND(&commands, KW_STR("AUTH"), login->password);
    else
        KW_WRITE_COMMAND(&commands, KW_STR("AUTH"), login->user, login->password);
    if (hello)
        KW_WRITE_COMMAND(&commands, KW_STR("hellO"), KW_STR("2"));
    if (checker->link && !commands.failed)
        kw_link_send(checker->link, NULL, kw_buf_str(&commands), 1 + hello, &checker->waiter);
    else
        kw_waiter_done(&checker->waiter, KW_REPLY_UNREACHABLE);
}

static void announce(struct kw_auth_check *checker)
{
    struct question *question = checker->current;
    for (struct asker *asker = question->askers, *next; asker; asker = next) {
        next = asker->next;
        asker->done(asker->context, kw_written(&checker->verdict));
        kw_client_release(asker->client);
        free(asker);
    }
    kw_login_unref(question->login);
    free(question);
    checker->current = NULL;
    kw_buf_clear(&checker->verdict);
}

static void step(struct kw_task *task)
{
    struct kw_auth_check *checker = KW_CONTAINER(task, struct kw_auth_check, step);
    if (kw_buf_len(&checker->verdict) || checker->verdict.failed) {
        if (kw_topology_wait(checker->worker, task))
            return;
        announce(checker);
    }
    if (!checker->current && (checker->current = checker->queue))
        DL_DELETE(checker->queue, checker->current);
    if (checker->current)
        ask(checker);
}

static struct kw_str judge(struct kw_auth_check *checker, struct kw_str replies)
{
    struct kw_login *login = checker->current->login;
    struct kw_str first = kw_value_next(&replies).raw, hello = kw_value_next(&replies).raw;
    if (!login->password.ptr && kw_reply_is_unknown_command(first))
        return KW_STR("-UNSUPPORTED keyweir needs the RESET command, which Redis has from 6.2\r\n");
    if (kw_reply_is_error(first))
        return first;
    if (!login->password.ptr)
        checker->wants_password = kw_reply_has_code(hello, "NOAUTH");
    if (kw_reply_is_error(hello))
        return hello;
    login->refused = false;
    kw_backend_reached(checker->worker, checker->worker->backend->replying->node);
    if (hello.len)
        kw_backend_greeted(checker->worker, login, hello);
    return KW_REPLY_OK;
}

static void on_replies(struct kw_waiter *waiter, struct kw_str replies)
{
    struct kw_auth_check *checker = KW_CONTAINER(waiter, struct kw_auth_check, waiter);
    struct kw_worker *worker = checker->worker;
    if (!kw_reply_is_loss(replies)) {
        kw_buf_add(&checker->verdict, judge(checker, replies));
    } else if (!worker->stopping && kw_now_ms(worker) - checker->current->asked_ms <
                                        worker->config->backend.connect_timeout) {
        kw_task_after(worker, &checker->step, RETRY_US);
        return;
    } else {
        kw_buf_add(&checker->verdict, KW_REPLY_UNREACHABLE);
    }
    kw_task_defer(worker, &checker->step);
}

void kw_auth_check_ask(struct kw_client *client, struct kw_login *login, bool bare,
                       kw_auth_fn *done, void *context)
{
    struct kw_auth_check *checker = client->worker->auth_check;
    if (!checker && (checker = client->worker->auth_check = malloc(sizeof *checker)))
        *checker = (struct kw_auth_check){client->worker, .waiter = {on_replies}, .step.run = step};
    struct asker *asker = login && checker ? malloc(sizeof *asker) : NULL;
    struct question *question = asker ? checker->queue : NULL;
    while (question && (question->login != login || question->bare != bare))
        question = question->next;
    if (asker && !question && (question = malloc(sizeof *question))) {
        *question = (struct question){login, bare, kw_now_ms(checker->worker), NULL, NULL, NULL};
        login->refs++;
        DL_APPEND(checker->queue, question);
    }
    if (!asker || !question) {
        free(asker);
        kw_client_close(client);
        done(context, KW_REPLY_NO_MEMORY);
        return;
    }
    *asker = (struct asker){client, done, context, question->askers};
    question->askers = asker;
    kw_client_hold(client);
    if (!checker->current)
        kw_task_defer(checker->worker, &checker->step);
}

bool kw_auth_check_wants_password(const struct kw_worker *worker)
{
    return worker->auth_check && worker->auth_check->wants_password;
}

void kw_auth_check_stop(struct kw_worker *worker)
{
    if (worker->auth_check)
        kw_buf_free(&worker->auth_check->verdict);
    free(worker->auth_check);
}
