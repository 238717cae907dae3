/* The jobs that find big keys and act on them. Each maker is for kw_admin_start_job. */
#pragma once

#include "conf/quantity.h"
#include "policy/layout/scripts.h"
#include "protocol/commands/command.h"
#include "protocol/reply.h"
#include "protocol/slot.h"
#include "proxy/jobs/admin.h"
#include "proxy/jobs/write.h"

struct kw_trim_log;

kw_job_maker kw_scan_make, kw_delete_make, kw_trim_make, kw_snapshot_make, kw_restore_make;

/* These return NULL if memory has run out. */
struct kw_job *kw_scheduled_scan_new(struct kw_worker *control);
struct kw_job *kw_scheduled_trim_new(struct kw_worker *control, const struct kw_rule *rule,
                                     struct kw_trim_log *log);
struct kw_job *kw_purge_new(struct kw_worker *control);

/* The ratio in a node's INFO, and the most that passes for healthy. */
double kw_fragmentation_in(struct kw_str info);
#define KW_MOST_FRAGMENTATION 1.5

/* A keyword of a KEYWEIR command, and where what follows it goes. */
struct kw_keyword {
    const char *name;
    struct kw_str *value; /* for one that takes nothing, it is set to the keyword */
    bool takes_value;
    const struct kw_measure *measure; /* if set, the value must be one, and goes to *number */
    uint64_t *number;
};

/* Reads the arguments from `first` on, by a table that ends in a row with no name. PACE is always
 * taken. Returns false after writing the error. */
KW_MUST_CHECK bool kw_keywords_read(struct kw_admin_request *request, uint32_t first,
                                    const struct kw_keyword *keywords, enum kw_pace *pace);

/* A new job on the request's first argument, at its rule's pace or the one asked for. */
void *kw_job_on_key(struct kw_worker *control, struct kw_admin_request *request, uint32_t db,
                    struct kw_str user, const struct kw_job_kind *kind,
                    const struct kw_keyword *keywords);

/* KW_UNIT_NONE unless it is s, ms, us or ns. */
enum kw_time_unit kw_time_unit_named(struct kw_str name);

/* "elements", or "bytes" for a string. */
static inline const char *kw_unit_of(enum kw_key_type type)
{
    return type == KW_TYPE_STRING ? "bytes" : "elements";
}
