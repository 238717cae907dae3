/* KEYWEIR commands that start a job. */
#pragma once

#include "proxy/jobs/job.h"
#include "proxy/pipeline/admin.h"

/* A command to start a job, as the control worker gets it. */
struct kw_job_order {
    struct kw_admin_request *request;
    uint32_t db;
    struct kw_str user; /* the caller's name */
    struct kw_worker *control;
};

/* Returns a new job, or NULL after writing an error to the request's reply; with neither, memory
 * has run out. */
typedef struct kw_job *kw_job_maker(const struct kw_job_order *order);

/* Submits the job with the caller's rights, and answers with its id. */
void kw_admin_start_job(struct kw_admin_request *request, kw_job_maker *make);

/* The rule for the key that is its first argument. */
static inline const struct kw_rule *kw_order_rule(const struct kw_job_order *order)
{
    return kw_policy_match(order->control->config->policy, order->request->argv[0], order->db,
                           order->user);
}

/* Reads the value of PACE. Returns false if it is neither word. */
static inline bool kw_pace_read(struct kw_str word, enum kw_pace *pace)
{
    *pace = kw_str_is(word, "gentle") ? KW_PACE_GENTLE : KW_PACE_ADAPTIVE;
    return *pace == KW_PACE_GENTLE || kw_str_is(word, "adaptive");
}

/* Defines the function for such a command's row. */
#define KW_JOB_COMMAND(name, make) \
    static void name(struct kw_admin_request *request) \
    { \
        kw_admin_start_job(request, make); \
    }
