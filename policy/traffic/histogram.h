/* Counts of whole numbers, in eight buckets for each doubling. Zero it first. */
#pragma once

#include "protocol/str.h"

enum {
    KW_HISTOGRAM_BUCKETS = 240 /* up to 2^32; the last takes anything larger too */
};

struct kw_histogram {
    uint64_t count, sum, largest;
    uint64_t buckets[KW_HISTOGRAM_BUCKETS];
};

void kw_histogram_add(struct kw_histogram *histogram, uint64_t value, uint64_t weight);
void kw_histogram_merge(struct kw_histogram *into, const struct kw_histogram *from);

/* The largest value that a bucket takes. Every power of two is one. */
uint64_t kw_histogram_bound(unsigned bucket);

/* Never too low, and at most an eighth too high. 0 if nothing was counted. */
uint64_t kw_histogram_quantile(const struct kw_histogram *histogram, double quantile);

/* How many values were at most `bound`, which must be a bucket's. */
uint64_t kw_histogram_up_to(const struct kw_histogram *histogram, uint64_t bound);
