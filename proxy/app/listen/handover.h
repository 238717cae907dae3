/* Closing a listener resets the connections in its queue, so a process that stops first steers new
 * ones to another that shares its port. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

struct kw_handover {
    int probe; /* a connection to the port, while `probe_len` is not 0 */
    socklen_t probe_len;
    struct sockaddr_storage probe_address;
};

/* Call on a new TCP listener: ends the steering that an earlier process has left on the port. */
void kw_handover_reset(int listener);

void kw_handover_begin(struct kw_handover *handover, int listener);

/* Call with each connection accepted. If it returns true, that is no client: close it. */
bool kw_handover_takes(struct kw_handover *handover, int listener,
                       const struct sockaddr_storage *peer);

void kw_handover_end(struct kw_handover *handover);
