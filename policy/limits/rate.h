/* A token bucket for each key, shared by the workers, in fixed memory.
 *
 * A bucket is one number: the time at which it will be full again. A full bucket needs no record,
 * so the table holds only the keys in use this second. Past its size, the fullest gives way. */
#pragma once

#include "protocol/str.h"

struct kw_rates;

struct kw_rates *kw_rates_new(void);
void kw_rates_free(struct kw_rates *rates);

/* Takes a token from a bucket that holds `rate` of them and gains that many a second. */
KW_MUST_CHECK bool kw_rate_take(struct kw_rates *rates, uint64_t id, uint64_t rate,
                                uint64_t now_ms);

/* Puts back the token of a command that was not sent after all. */
void kw_rate_refund(struct kw_rates *rates, uint64_t id, uint64_t rate, uint64_t now_ms);
