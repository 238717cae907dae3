/* The table of stored forms. */
#include "proxy/shared/forms.h"

#include "proxy/features/storage/compress/catalog.h"
#include "proxy/features/storage/compress/expand.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/stage.h"

static const struct kw_stored_form split_keys = {
    .consider = kw_split_consider,
    .free_pieces = kw_reclaim_ended,
    .note_damage = kw_damage_note,
    .list_orphans = kw_orphans_list,
};

static const struct kw_stored_form compressed_values = {
    .back_out = kw_expand_db,
    .registry_prefix = "z:",
    .finish_back_out = kw_catalog_remove,
};

const struct kw_stored_form *const kw_stored_forms[] = {&split_keys, &compressed_values, NULL};
