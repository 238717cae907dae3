#include "policy/traffic/histogram.h"

#include <math.h>

enum {
    STEP_BITS = 3,
    STEPS = 1 << STEP_BITS
};

static unsigned bucket_of(uint64_t value)
{
    uint64_t below = value ? value - 1 : 0;
    if (below < STEPS)
        return (unsigned)below;
    unsigned shift = 63 - (unsigned)__builtin_clzll(below) - STEP_BITS;
    return KW_MIN(shift * STEPS + (unsigned)(below >> shift), KW_HISTOGRAM_BUCKETS - 1U);
}

uint64_t kw_histogram_bound(unsigned bucket)
{
    if (bucket < STEPS)
        return bucket + 1;
    return (uint64_t)(STEPS + bucket % STEPS + 1) << (bucket / STEPS - 1);
}

void kw_histogram_add(struct kw_histogram *histogram, uint64_t value, uint64_t weight)
{
    histogram->buckets[bucket_of(value)] += weight;
    histogram->count += weight;
    histogram->sum += value * weight;
    histogram->largest = KW_MAX(histogram->largest, value);
}

void kw_histogram_merge(struct kw_histogram *into, const struct kw_histogram *from)
{
    for (unsigned i = 0; i < KW_HISTOGRAM_BUCKETS; i++)
        into->buckets[i] += from->buckets[i];
    into->count += from->count;
    into->sum += from->sum;
    into->largest = KW_MAX(into->largest, from->largest);
}

uint64_t kw_histogram_quantile(const struct kw_histogram *histogram, double quantile)
{
    uint64_t rank = (uint64_t)ceil(quantile * (double)histogram->count), seen = 0;
    for (unsigned i = 0; i < KW_HISTOGRAM_BUCKETS - 1; i++)
        if ((seen += histogram->buckets[i]) >= rank)
            return KW_MIN(kw_histogram_bound(i), histogram->largest);
    return histogram->largest;
}

uint64_t kw_histogram_up_to(const struct kw_histogram *histogram, uint64_t bound)
{
    uint64_t count = 0;
    for (unsigned i = 0, last = bucket_of(bound); i <= last; i++)
        count += histogram->buckets[i];
    return count;
}
