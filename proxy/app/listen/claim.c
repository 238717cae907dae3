/* A listener's names, by which later releases will recognise this one:
 *
 *     keyweir/1/DEVICE/INODE/PROTOCOL         what it speaks
 *     keyweir/1/DEVICE/INODE/PROTOCOL/HASH    one for each address in the backend's URL
 *
 * DEVICE is 0 for a TCP socket. */
#include "proxy/app/listen/claim.h"

#include "protocol/hash.h"
#include "proxy/app/listen/holders.h"
#include "proxy/runtime/log.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    LOCK_TRIES = 2000,
    LOCK_PAUSE_US = 5000
};

struct name {
    struct sockaddr_un address;
    socklen_t len;
};

KW_PRINTF(1) static struct name name_of(const char *format, ...)
{
    struct name name = {.address.sun_family = AF_UNIX};
    va_list arguments;
    va_start(arguments, format);
    int len =
        vsnprintf(name.address.sun_path + 1, sizeof name.address.sun_path - 1, format, arguments);
    va_end(arguments);
    name.len = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)len);
    return name;
}

/* Returns a socket that keeps the name, or -1 with errno set. */
static int take(struct name name)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || !bind(fd, (struct sockaddr *)&name.address, name.len))
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static bool is_taken(struct name name)
{
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool taken = !connect(fd, (struct sockaddr *)&name.address, name.len);
    close(fd);
    return taken;
}

int kw_claims_try_lock(void)
{
    return take(name_of("keyweir/1/starting/%u", (unsigned)geteuid()));
}

int kw_claims_lock(void)
{
    for (int i = 0; i < LOCK_TRIES; i++) {
        int lock = kw_claims_try_lock();
        if (lock >= 0 || errno != EADDRINUSE)
            return lock;
        usleep(LOCK_PAUSE_US);
    }
    kw_log(KW_LOG_WARNING, "another keyweir is stuck in its start; not waiting for it any longer");
    return -1;
}

static uint64_t hash_of(const struct kw_url *url, const struct kw_address *address)
{
    char *path = address->path ? realpath(address->path, NULL) : NULL;
    KW_SCOPED_BUF(text);
    if (address->path)
        kw_buf_printf(&text, "%s", path ? path : address->path);
    else if (!strcasecmp(address->host, "localhost"))
        kw_buf_printf(&text, "127.0.0.1");
    else
        for (const char *each = address->host; *each; each++)
            kw_buf_printf(&text, "%c", tolower((unsigned char)*each));
    kw_buf_printf(&text, " %d %s", address->port, url->sentinel_name ? url->sentinel_name : "");
    free(path);
    return XXH3_64bits(kw_buf_str(&text).ptr, kw_buf_len(&text));
}

static struct name protocol_name(const struct stat *file, unsigned protocol)
{
    return name_of("keyweir/1/%llu/%llu/%u", (unsigned long long)file->st_dev,
                   (unsigned long long)file->st_ino, protocol);
}

static struct name backend_name(const struct stat *file, struct kw_service service, size_t index)
{
    const struct kw_url *url = service.backend;
    return name_of("keyweir/1/%llu/%llu/%u/%016llx", (unsigned long long)file->st_dev,
                   (unsigned long long)file->st_ino, (unsigned)service.protocol,
                   (unsigned long long)hash_of(url, &url->addresses.items[index]));
}

/* A list of seeds or Sentinels may change in an upgrade, so one address in common is enough. */
static bool serves_the_same(const struct stat *file, struct kw_service service)
{
    for (size_t i = 0; i < service.backend->addresses.count; i++)
        if (is_taken(backend_name(file, service, i)))
            return true;
    return false;
}

/* For a listener that has not claimed the same service. `pid` is 0 if it is not known. */
static bool may_be_the_same(const struct stat *file, struct kw_service service, pid_t pid,
                            char *reason)
{
    static const char *const protocols[] = {"plain clients", "TLS clients", "HTTP"};
    char process[32] = "", name[KW_PROCESS_NAME];
    if (pid)
        snprintf(process, sizeof process, " (process %d)", (int)pid);
    for (unsigned i = 0; i < KW_COUNT(protocols); i++) {
        if (is_taken(protocol_name(file, i))) {
            snprintf(reason, KW_CLAIM_REASON, "a keyweir%s listens there for %s", process,
                     i == service.protocol ? "another backend" : protocols[i]);
            return false;
        }
    }
    if (pid && kw_holder_name(pid, name) && !strstr(name, "keyweir")) {
        snprintf(reason, KW_CLAIM_REASON, "the address is already in use by %s%s", name, process);
        return false;
    }
    /* An earlier release, or a process in another container. */
    kw_log(KW_LOG_WARNING,
           "a listener%s at the same address does not say which backend it serves; taking this "
           "for an upgrade",
           process);
    return true;
}

bool kw_claim_may_join(struct kw_service service, const struct sockaddr *address, socklen_t len,
                       char reason[KW_CLAIM_REASON])
{
    KW_SCOPED_BUF(holders);
    if (!kw_holders_of_port(address, len, &holders))
        return may_be_the_same(&(struct stat){0}, service, 0, reason);
    const ino_t *inodes = (const ino_t *)holders.data;
    for (size_t i = 0; i < kw_buf_len(&holders) / sizeof *inodes; i++) {
        const struct stat *file = &(struct stat){.st_ino = inodes[i]};
        if (!serves_the_same(file, service) &&
            !may_be_the_same(file, service, kw_holder_of_socket(inodes[i]), reason))
            return false;
    }
    return true;
}

bool kw_claim_exists(const struct stat *file)
{
    for (unsigned protocol = 0; protocol <= KW_SERVES_HTTP; protocol++)
        if (is_taken(protocol_name(file, protocol)))
            return true;
    return false;
}

bool kw_claim_may_replace(struct kw_service service, const char *path, const struct stat *file,
                          char reason[KW_CLAIM_REASON])
{
    pid_t pid = serves_the_same(file, service) ? -1 : kw_holder_of_path(path);
    return pid < 0 || may_be_the_same(file, service, pid, reason);
}

bool kw_claim_make(struct kw_claim *claim, struct kw_service service, const struct stat *file)
{
    size_t addresses = service.backend->addresses.count;
    if (!(claim->fds = calloc(addresses + 1, sizeof *claim->fds)))
        return false;
    for (size_t i = 0; i <= addresses; i++) {
        int fd =
            take(i ? backend_name(file, service, i - 1) : protocol_name(file, service.protocol));
        if (fd >= 0)
            claim->fds[claim->count++] = fd;
        else if (errno != EADDRINUSE) /* a URL may give an address twice */
            return false;
    }
    return true;
}

void kw_claim_drop(struct kw_claim *claim)
{
    while (claim->count)
        close(claim->fds[--claim->count]);
    free(claim->fds);
    claim->fds = NULL;
}
