/* A token bucket for each key, shared by the workers, in fixed memory.
 *
 * A bucket is one number: the time at which it will be full again. A full bucket needs no record,
 * so the table holds only the keys in use this second. Past its size, the fullest gives way. */
#pragma once

#include "protocol/str.h"

struct kw_rates;

/* To be freed with free(). NULL if memory has run out. */
struct kw_rates *kw_rates_new(void);

/* Takes tokens from a bucket that holds `rate` of them and gains that many a second, or returns
 * false. With -1 it puts back the token of a command that was not sent after all. */
bool kw_rate_spend(struct kw_rates *rates, uint64_t id, uint64_t rate, uint64_t now_ms, int tokens);
