#include "policy/bigkeys/size_history.h"

#include "protocol/hash.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

enum {
    MOST_READINGS = 8,
    KEPT_DAYS = 30,
    HORIZON_DAYS = 3650
};

struct series {
    int64_t first_seen;
    size_t count;
    struct kw_reading readings[MOST_READINGS + 1]; /* oldest first */
};

bool kw_size_history_open(struct kw_size_history *sizes, struct kw_str stored)
{
    json_t *whole = stored.len ? json_loadb(stored.ptr, stored.len, 0, NULL) : NULL;
    bool known = json_integer_value(json_object_get(whole, "version")) <= 1;
    sizes->past = known ? json_incref(json_object_get(whole, "keys")) : NULL;
    sizes->next = json_object();
    json_decref(whole);
    return known;
}

static int64_t number_at(const json_t *numbers, size_t index)
{
    return KW_MAX(json_integer_value(json_array_get(numbers, index)), 0);
}

static struct series series_of(const json_t *numbers)
{
    struct series series = {.first_seen = number_at(numbers, 0)};
    for (size_t at = 1; at + 2 < json_array_size(numbers) && series.count < MOST_READINGS; at += 3)
        series.readings[series.count++] = (struct kw_reading){
            number_at(numbers, at), number_at(numbers, at + 1), number_at(numbers, at + 2)};
    return series;
}

static json_t *json_of(const struct series *series)
{
    json_t *numbers = json_pack("[I]", (json_int_t)series->first_seen);
    for (const struct kw_reading *each = series->readings; each < series->readings + series->count;
         each++) {
        json_array_append_new(numbers, json_integer(each->at));
        json_array_append_new(numbers, json_integer(each->elements));
        json_array_append_new(numbers, json_integer(each->bytes));
    }
    return numbers;
}

static void drop(struct series *series, size_t index)
{
    series->count--;
    memmove(series->readings + index, series->readings + index + 1,
            (series->count - index) * sizeof *series->readings);
}

/* Keeps the readings spread over the last month. */
static void add(struct series *series, struct kw_reading reading)
{
    struct kw_reading *all = series->readings;
    /* A key that has been cut to half starts a new curve, and so does a clock that went back. */
    if (series->count && (reading.bytes < all[series->count - 1].bytes / 2 ||
                          reading.at < all[series->count - 1].at))
        series->count = 0;
    all[series->count++] = reading;
    while (series->count > 2 && reading.at - all[0].at > (int64_t)KEPT_DAYS * KW_DAY_MS)
        drop(series, 0);
    if (series->count <= MOST_READINGS)
        return;
    size_t crowded = 1;
    for (size_t i = 2; i + 1 < series->count; i++)
        if (all[i + 1].at - all[i - 1].at < all[crowded + 1].at - all[crowded - 1].at)
            crowded = i;
    drop(series, crowded);
}

/* Least squares. */
static struct kw_trend trend_of(const struct series *series)
{
    const struct kw_reading *all = series->readings;
    double mean = 0, spread = 0, elements = 0, bytes = 0;
    for (size_t i = 0; i < series->count; i++)
        mean += (double)(all[i].at - all[0].at) / (double)series->count;
    for (size_t i = 0; i < series->count; i++) {
        double days = ((double)(all[i].at - all[0].at) - mean) / KW_DAY_MS;
        spread += days * days;
        elements += days * (double)(all[i].elements - all[0].elements);
        bytes += days * (double)(all[i].bytes - all[0].bytes);
    }
    if (spread <= 0)
        return (struct kw_trend){.first_seen = series->first_seen};
    return (struct kw_trend){series->first_seen, true, elements / spread, bytes / spread};
}

struct kw_trend kw_size_history_note(struct kw_size_history *sizes, uint32_t db, struct kw_str key,
                                     struct kw_reading reading, bool offends)
{
    char name[32];
    (void)snprintf(name, sizeof name, "%u:%016" PRIx64, db, XXH3_64bits(key.ptr, key.len));
    struct series series = series_of(json_object_get(sizes->past, name));
    if (!offends || !series.first_seen)
        series.first_seen = offends ? reading.at : 0;
    add(&series, reading);
    if (json_object_size(sizes->next) < KW_SIZE_HISTORY_KEYS)
        json_object_set_new(sizes->next, name, json_of(&series));
    return trend_of(&series);
}

void kw_size_history_write(const struct kw_size_history *sizes, struct kw_buf *out)
{
    char *keys = json_dumps(sizes->next, JSON_COMPACT);
    if (keys)
        kw_buf_printf(out, "{\"version\":1,\"keys\":%s}", keys);
    out->failed |= !keys;
    free(keys);
}

void kw_size_history_close(struct kw_size_history *sizes)
{
    json_decref(sizes->past);
    json_decref(sizes->next);
    *sizes = (struct kw_size_history){0};
}

int64_t kw_size_after(int64_t size, double a_day, double days)
{
    return llround(fmin(fmax((double)size + a_day * days, 0), 0x1p53));
}

int64_t kw_time_of_passing(int64_t now, int64_t size, double a_day, uint64_t limit)
{
    if (a_day <= 0 || (uint64_t)size > limit)
        return 0;
    double days = ((double)limit - (double)size) / a_day;
    return days <= HORIZON_DAYS ? now + llround(days * KW_DAY_MS) : 0;
}
