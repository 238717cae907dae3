#include "policy/limits/rate.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    WAYS = 4,
    SETS = 1 << 16,
    LOCKS = 256
};

/* Time is in sixteenths of a nanosecond, so that rounding a token's cost does not show. It wraps
 * every 36 years, which only differences survive. */
#define TICKS_A_MS 16000000ULL
#define TICKS_A_SECOND (1000 * TICKS_A_MS)

struct bucket {
    uint64_t id, full_at;
};

struct kw_rates {
    struct {
        pthread_mutex_t mutex;
        char padding[64];
    } locks[LOCKS];
    struct bucket sets[SETS][WAYS];
};

struct kw_rates *kw_rates_new(void)
{
    struct kw_rates *rates = calloc(1, sizeof *rates);
    for (size_t i = 0; rates && i < LOCKS; i++)
        pthread_mutex_init(&rates->locks[i].mutex, NULL);
    return rates;
}

static uint64_t debt_of(const struct bucket *bucket, uint64_t now)
{
    int64_t debt = (int64_t)(bucket->full_at - now);
    return bucket->id && debt > 0 ? debt : 0;
}

static struct bucket *find(struct bucket *set, uint64_t id, uint64_t now)
{
    struct bucket *fullest = set;
    for (size_t way = 0; way < WAYS; way++) {
        if (set[way].id == id)
            return &set[way];
        if (debt_of(&set[way], now) < debt_of(fullest, now))
            fullest = &set[way];
    }
    *fullest = (struct bucket){id, now};
    return fullest;
}

bool kw_rate_spend(struct kw_rates *rates, uint64_t id, uint64_t rate, uint64_t now_ms, int tokens)
{
    if (!rate)
        return false;
    /* Rules that select by login can give one key several rates, each with its own bucket. */
    id += rate << 32;
    uint64_t now = now_ms * TICKS_A_MS;
    pthread_mutex_t *mutex = &rates->locks[id % LOCKS].mutex;
    pthread_mutex_lock(mutex);
    struct bucket *bucket = find(rates->sets[id % SETS], id, now);
    int64_t debt = (int64_t)debt_of(bucket, now) + tokens * (int64_t)(TICKS_A_SECOND / rate);
    bool allowed = debt <= (int64_t)TICKS_A_SECOND;
    if (allowed)
        bucket->full_at = now + debt;
    pthread_mutex_unlock(mutex);
    return allowed;
}
