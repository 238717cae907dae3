/* The table of stored forms. */
#include "proxy/shared/forms.h"

#include "proxy/features/storage/compress/back_out.h"
#include "proxy/features/storage/compress/compress.h"
#include "proxy/features/storage/compress/scope.h"
#include "proxy/features/storage/split/damage.h"
#include "proxy/features/storage/split/fences.h"
#include "proxy/features/storage/split/form.h"
#include "proxy/features/storage/split/jobs/jobs.h"

const struct kw_stored_form kw_split_keys = {
    .in_use = kw_split_in_use,
    .on_key_listed = kw_fence_if_used,
    .on_registry_read = kw_split_on_registry_read,
    .forget = kw_memos_forget,
    .watches = kw_split_watches,
    .may_hold = kw_may_be_split,
    .sort_refusal = kw_split_sort_refusal,
    .ready = kw_split_ready,
    .screen = kw_split_screen,
    .run = kw_split_run,
    .overwrite = kw_split_overwrite,
    .on_notice = kw_split_notice,
    .consider = kw_split_consider,
    .free_pieces = kw_reclaim_ended,
    .note_damage = kw_damage_note,
    .list_orphans = kw_orphans_list,
};

const struct kw_stored_form kw_compressed_values = {
    .in_use = kw_compress_in_use,
    .on_pattern_refused = kw_compress_warn,
    .may_hold = kw_may_be_compressed,
    .would_store = kw_would_compress,
    .sort_refusal = kw_compress_sort_refusal,
    .ready = kw_guard_ready,
    .screen = kw_guard_screen,
    .send = kw_guard_send,
    .back_out = kw_expand_db,
    .registry_prefix = "z:",
    .finish_back_out = kw_catalog_remove,
};

const struct kw_stored_form *const kw_stored_forms[] = {&kw_split_keys, &kw_compressed_values,
                                                        NULL};
