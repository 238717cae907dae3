/* KEYWEIR commands. Redis has confirmed the caller's right to @admin before one runs, but
 * see `unchecked`. */
#pragma once

#include "protocol/buf.h"
#include "protocol/call.h"
#include "proxy/pipeline/report.h"
#include "proxy/runtime/waiter.h"

/* It and its client stay valid until kw_admin_finish; the client's later commands wait. */
struct kw_admin_request {
    struct kw_worker *worker;
    struct kw_client *client;
    const struct kw_str *argv; /* after KEYWEIR and the subcommand */
    uint32_t argc;
    int resp;
    /* Only JOB starts so, since a job must be cancellable while Redis cannot be asked. It serves
     * the login that started the job, and hands anything else to kw_admin_check. */
    bool unchecked;
    struct kw_buf reply; /* write one reply here */
};

struct kw_admin_command {
    const char *name, *usage, *help; /* "HOTKEYS", "[count]", one sentence */
    uint32_t least_arguments, most_arguments;
    void (*run)(struct kw_admin_request *request);
};

/* Sends request->reply, and frees the request. Call it on request->worker. */
void kw_admin_finish(struct kw_admin_request *request);

/* The same, with this RESP or this report as the reply. */
void kw_admin_reply(struct kw_admin_request *request, struct kw_str reply);
void kw_admin_answer(struct kw_admin_request *request, const struct kw_report *report);

/* Answers with the sections of INFO that the arguments name, after any text in request->reply. */
void kw_admin_info(struct kw_admin_request *request);

/* Asks Redis for the caller's right, and then runs the command again. */
void kw_admin_check(struct kw_admin_request *request);

/* Reads the optional `[count]` at `index` into *count. On a bad one, finishes the request with an
 * error and returns false. */
KW_MUST_CHECK bool kw_admin_count(struct kw_admin_request *request, uint32_t index, size_t *count);
