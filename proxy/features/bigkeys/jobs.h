/* The jobs that find big keys and act on them. Each maker is for kw_admin_start_job. */
#pragma once

#include "conf/quantity.h"
#include "protocol/commands/command.h"
#include "protocol/reply.h"
#include "protocol/slot.h"
#include "proxy/jobs/admin.h"
#include "proxy/jobs/write.h"

struct kw_trim_log;

kw_job_maker kw_scan_make, kw_delete_make, kw_trim_make, kw_snapshot_make, kw_restore_make;

/* These return NULL if memory has run out. */
struct kw_job *kw_scan_new(struct kw_worker *control, uint32_t db);
struct kw_job *kw_scheduled_trim_new(struct kw_worker *control, const struct kw_rule *rule,
                                     struct kw_trim_log *log);
struct kw_job *kw_purge_new(struct kw_worker *control);

/* The policy's scheduled scans, purges and trims. Start it again when the policy has changed. */
int kw_schedule_start(struct kw_worker *worker);
void kw_schedule_tick(struct kw_worker *control);
void kw_schedule_stop(struct kw_worker *control);

/* For the `ended` of a job that leaves this key half built. Waits for the job's last command, and
 * for Redis if that is away. */
void kw_temp_key_delete(struct kw_job *builder, struct kw_str name);

/* The ratio in a node's INFO, and the most that passes for healthy. */
double kw_fragmentation_in(struct kw_str info);
#define KW_MOST_FRAGMENTATION 1.5

/* An option of a KEYWEIR command. It takes a value if it has `text` or `measure`. */
struct kw_keyword {
    const char *name;
    bool *given; /* may be NULL */
    struct kw_str *text;
    const struct kw_measure *measure;
    uint64_t *number; /* gets the value, in that measure */
};

/* A new job with a pipe, on the request's first argument and at its rule's pace; or NULL, as from a
 * kw_job_maker. */
void *kw_job_on_key(const struct kw_job_order *order, const struct kw_job_kind *kind);

/* Reads the arguments from `first` on: PACE into the job, and the rest by a table that ends in a
 * row with no name. Returns the job, or frees it and returns NULL after writing the error. */
struct kw_job *kw_keywords_read(struct kw_admin_request *request, uint32_t first,
                                const struct kw_keyword *keywords, struct kw_job *job);

/* KW_UNIT_NONE unless it is s, ms, us or ns. */
enum kw_time_unit kw_time_unit_named(struct kw_str name);

/* "elements", or "bytes" for a string. */
static inline const char *kw_unit_of(enum kw_key_type type)
{
    return type == KW_TYPE_STRING ? "bytes" : "elements";
}
