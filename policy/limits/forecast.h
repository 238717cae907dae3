/* Works out a key's size after calls that have not run: one write, or those of a transaction.
 *
 * Each call first writes its questions for Redis, such as whether a field exists. It is then
 * applied with the answers, in the same order. */
#pragma once

#include "policy/limits/growth.h"

/* Set `type` and `size`, and zero the rest. */
struct kw_forecast {
    enum kw_key_type type;
    struct kw_size size;
    bool replaced; /* the size no longer depends on what Redis holds */
    struct kw_forecast_name *names;
};

/* Returns the number of commands written. */
uint32_t kw_forecast_ask(enum kw_key_type type, struct kw_str key, const struct kw_call *call,
                         struct kw_buf *questions);

/* With NULL for `answers`, when nothing was asked, the size is the largest that it could be. */
void kw_forecast_apply(struct kw_forecast *forecast, struct kw_str key, const struct kw_call *call,
                       struct kw_str *answers);

/* Whether the call adds or updates more than `count` different names. */
bool kw_call_names_more_than(const struct kw_call *call, uint64_t count);

/* Takes the answers to the call's questions, and says whether all of its names exist that have
 * at least `least_len` bytes. */
bool kw_call_names_exist(const struct kw_call *call, size_t least_len, struct kw_str *answers);

/* Leaves it zeroed. */
void kw_forecast_free(struct kw_forecast *forecast);
