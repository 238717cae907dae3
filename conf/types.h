/* The kinds of value that options take. */
#pragma once

#include "conf/options.h"

extern const struct kw_type kw_type_size, kw_type_count, kw_type_duration, kw_type_rate,
    kw_type_small_count, kw_type_share, kw_type_threads, kw_type_buckets;
extern const struct kw_type kw_type_size_limit, kw_type_count_limit, kw_type_rate_limit;
extern const struct kw_type kw_type_switch, kw_type_log_level, kw_type_log_format, kw_type_loss,
    kw_type_hot_action, kw_type_pace, kw_type_mode, kw_type_on_refusal, kw_type_time_unit;
extern const struct kw_type kw_type_name, kw_type_prose, kw_type_secret, kw_type_path, kw_type_url;
extern const struct kw_type kw_type_list_end, kw_type_score, kw_type_webhook;
extern const struct kw_type kw_type_listeners, kw_type_names, kw_type_patterns, kw_type_dbs;

/* The loader acts on this one; it has no field. */
extern const struct kw_type kw_type_include;
