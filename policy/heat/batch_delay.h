/* How long a batch of hot reads waits for more. Each batch wakes Redis once, so the larger the
 * better; but clients that wait for their replies have nothing more to send. So a batch goes as
 * soon as it has as many clients as recent batches had, and now and then one waits in
 * full to see whether there are more. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    KW_LONGEST_GAP_US = 950,
    KW_SHORTEST_GAP_US = 1, /* goes at once, and starts the next gap */
    KW_MANY_READERS = 4     /* fewer readers never wait */
};

/* Zero first. */
struct kw_batch_delay {
    uint64_t batch, probed_ms;
    uint32_t waiting, target;
    bool probing;
};

/* Counts one more client in a batch. Returns how long after the previous batch it should go. */
uint32_t kw_batch_delay_join(struct kw_batch_delay *delay, uint64_t batch, uint64_t now_ms);
