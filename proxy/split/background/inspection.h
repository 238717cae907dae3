/* What lua/inspect.lua says of a key. It borrows from the reply. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/core/worker.h"

struct kw_inspection {
    struct kw_str fault; /* why nothing else is known, if that is so */
    struct kw_str type_name;
    bool can_split, split; /* it is a hash or a set; it has `marker` */
    struct kw_marker marker;
    uint64_t count, element_size;
    struct kw_str fence;    /* the reason that it must stay plain, if any */
    struct kw_str eviction; /* a policy that could drop a part of it, if any */
    bool busy;              /* a command that needs it plain is under way */
    bool expires, field_ttls_possible;
    uint64_t job, moved; /* of its move: the id, and the elements so far */
    bool cancelled;
    enum kw_pace pace;
};

struct kw_inspection kw_inspection_of(struct kw_str reply);

/* Returns true, and says why, if a plain key must not be split. */
bool kw_inspection_obstacle(const struct kw_inspection *inspection, const struct kw_worker *worker,
                            uint32_t db, struct kw_str key, bool force, struct kw_buf *why);
