/* Numbers for names and tokens that must differ between proxies. They are not for secrets. */
#pragma once

#include "protocol/hash.h"
#include "protocol/write.h"
#include "proxy/runtime/worker.h"

#include <inttypes.h>
#include <stdio.h>

static inline uint64_t kw_random(struct kw_worker *worker)
{
    worker->random++;
    return kw_hash((struct kw_str){(const char *)&worker->random, sizeof worker->random});
}

/* Writes one as a bulk string of 16 hex digits. */
static inline void kw_write_random(struct kw_worker *worker, struct kw_buf *out)
{
    char digits[17];
    snprintf(digits, sizeof digits, "%016" PRIx64, kw_random(worker));
    kw_write_word(out, digits);
}
