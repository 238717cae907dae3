/* What lua/inspect.lua says of a key. It borrows from the reply. */
#pragma once

#include "policy/layout/exposure.h"
#include "policy/layout/marker.h"
#include "proxy/jobs/job.h"

struct kw_inspection {
    struct kw_str fault; /* why nothing else is known, if that is so */
    struct kw_str type_name;
    bool can_split, split; /* it is a hash or a set; it has `marker` */
    struct kw_marker marker;
    struct kw_str emptied; /* the prefix of the layout whose marker this stream was */
    uint64_t count, element_size;
    bool compact, compact_buckets;
    struct kw_str fence;    /* the reason that it must stay plain, if any */
    struct kw_str eviction; /* a policy that could drop a part of it, if any */
    bool busy;              /* a command that needs it plain is under way */
    bool expires, field_ttls_possible;
    uint64_t job, moved; /* of its move: the id, and the elements so far */
    bool cancelled;
    enum kw_pace pace;
    bool stranded; /* its marker was moved here, and its buckets are still in: */
    uint32_t bucket_db;
};

void kw_inspection_write(struct kw_buf *out, uint32_t db, struct kw_str key);
struct kw_inspection kw_inspection_of(struct kw_str reply);

/* Has a job inspect its key, or ends it if the key's name rules that out. */
void kw_inspection_ask(struct kw_job *job, kw_job_step *next);

#define KW_UNFIT_NAME "on a Cluster, a name whose first braces are empty cannot share its slot"

#define KW_EMPTIED "its marker has been emptied; run keyweir repair on it"

/* Whether a plain key has reached the size at which its rule splits it. */
bool kw_inspection_is_big(const struct kw_inspection *key, const struct kw_rule *rule);

/* Returns true, and says why, if a plain key must not be split. */
bool kw_inspection_obstacle(const struct kw_inspection *inspection, const struct kw_worker *worker,
                            uint32_t db, struct kw_str key, bool force, struct kw_buf *why);
