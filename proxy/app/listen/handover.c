/* The kernel numbers the listeners of a port, and tells none its number. So this steers to the
 * second, connects to see who that is, and steers to the first if it meets itself. */
#include "proxy/app/listen/handover.h"

#include <linux/filter.h>
#include <string.h>
#include <unistd.h>

/* The kernel ignores a number that no listener has. */
static void steer(int listener, unsigned number)
{
    struct sock_filter choice = BPF_STMT(BPF_RET | BPF_K, number);
    setsockopt(listener, SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &(struct sock_fprog){1, &choice},
               sizeof(struct sock_fprog));
}

void kw_handover_reset(int listener)
{
    setsockopt(listener, SOL_SOCKET, SO_DETACH_REUSEPORT_BPF, &(int){0}, sizeof(int));
}

void kw_handover_begin(struct kw_handover *handover, int listener)
{
    struct sockaddr *address = (struct sockaddr *)&handover->probe_address;
    socklen_t len = sizeof handover->probe_address;
    steer(listener, 1);
    if (getsockname(listener, address, &len) ||
        (handover->probe =
             socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) < 0)
        return;
    (void)!connect(handover->probe, address, len);
    getsockname(handover->probe, address, &len);
    handover->probe_len = len;
}

bool kw_handover_takes(struct kw_handover *handover, int listener,
                       const struct sockaddr_storage *peer)
{
    if (!handover->probe_len || memcmp(peer, &handover->probe_address, handover->probe_len) != 0)
        return false;
    steer(listener, 0);
    return true;
}

void kw_handover_end(struct kw_handover *handover)
{
    if (handover->probe_len)
        close(handover->probe);
}
