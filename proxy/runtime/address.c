#include "proxy/runtime/address.h"

#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

char *kw_address_name(const struct kw_address *address)
{
    const char *host = address->host;
    char *name;
    if (!host)
        return strdup(address->path ? address->path : "unknown");
    int len = asprintf(&name, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host, address->port);
    return len < 0 ? NULL : name;
}

bool kw_address_unix(struct sockaddr_un *address, const char *path)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (size_t)snprintf(address->sun_path, sizeof address->sun_path, "%s", path) <
           sizeof address->sun_path;
}

void kw_address_format(const struct sockaddr_storage *address, char *text, size_t size)
{
    if (address->ss_family == AF_UNIX) {
        snprintf(text, size, "%.*s:0", (int)size - 3, ((struct sockaddr_un *)address)->sun_path);
        return;
    }
    char host[INET6_ADDRSTRLEN] = "";
    uv_ip_name((const struct sockaddr *)address, host, sizeof host);
    /* The port is at the same offset in both families. */
    snprintf(text, size, strchr(host, ':') ? "[%s]:%d" : "%s:%d", host,
             ntohs(((const struct sockaddr_in *)address)->sin_port));
}

bool kw_address_is_local(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    if (address->ss_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->ss_family == AF_UNIX;
}
