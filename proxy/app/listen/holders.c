#include "proxy/app/listen/holders.h"

#include "proxy/runtime/address.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_wildcard(const struct in6_addr *host)
{
    return IN6_IS_ADDR_UNSPECIFIED(host) || (IN6_IS_ADDR_V4MAPPED(host) && !host->s6_addr32[3]);
}

static struct in6_addr mapped(uint32_t host)
{
    return (struct in6_addr){.s6_addr32 = {0, 0, htonl(0xffff), host}};
}

/* Without SO_REUSEPORT, the kernel itself says whether anyone listens there. */
static bool is_taken(const struct sockaddr *address, socklen_t len)
{
    static const int on = 1;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    if (address->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &on, sizeof on);
    bool taken = bind(fd, address, len) && errno == EADDRINUSE;
    close(fd);
    return taken;
}

/* The table spells an address as 32-bit words of this machine, in hex. */
static struct in6_addr parse_host(struct kw_str hex)
{
    struct in6_addr host = {0};
    for (size_t i = 0; i < 4 && (i + 1) * 8 <= hex.len; i++) {
        char word[9] = "";
        memcpy(word, hex.ptr + i * 8, 8);
        host.s6_addr32[i] = (uint32_t)strtoul(word, NULL, 16);
    }
    return hex.len == 8 ? mapped(host.s6_addr32[0]) : host;
}

/* Returns whether the row is a listener's. Those come first in the table. */
static bool take_row(char *row, const struct in6_addr *wanted, unsigned port, struct kw_buf *inodes)
{
    char address[33], its_port[8], state[8], number[24];
    if (sscanf(row, "%*s %32[^:]:%7s %*s %7s %*s %*s %*s %*s %*s %23s", address, its_port, state,
               number) != 4 ||
        strtoul(state, NULL, 16) != TCP_LISTEN)
        return false;
    struct in6_addr host = parse_host(kw_str_of(address));
    ino_t inode = strtoull(number, NULL, 10);
    /* The table does not say whether [::] takes IPv4 too. keyweir's own never does. */
    bool overlaps =
        IN6_IS_ADDR_UNSPECIFIED(&host) ||
        (IN6_IS_ADDR_V4MAPPED(&host) == IN6_IS_ADDR_V4MAPPED(wanted) &&
         (is_wildcard(&host) || is_wildcard(wanted) || IN6_ARE_ADDR_EQUAL(&host, wanted)));
    if (overlaps && strtoul(its_port, NULL, 16) == port)
        kw_buf_add(inodes, (struct kw_str){(const char *)&inode, sizeof inode});
    return true;
}

static bool read_table(const char *path, const struct in6_addr *wanted, unsigned port,
                       struct kw_buf *inodes)
{
    char row[512];
    FILE *table = fopen(path, "re");
    if (!table)
        return false;
    bool has_heading = fgets(row, sizeof row, table);
    while (has_heading && fgets(row, sizeof row, table) && take_row(row, wanted, port, inodes))
        continue;
    fclose(table);
    return has_heading;
}

bool kw_holders_of_port(const struct sockaddr *address, socklen_t len, struct kw_buf *inodes)
{
    if (!is_taken(address, len))
        return true;
    const struct sockaddr_in *v4 = (const struct sockaddr_in *)address;
    bool is_v4 = address->sa_family == AF_INET;
    struct in6_addr wanted =
        is_v4 ? mapped(v4->sin_addr.s_addr) : ((const struct sockaddr_in6 *)address)->sin6_addr;
    unsigned port = ntohs(v4->sin_port); /* at the same offset in both families */
    bool listed = is_v4 && read_table("/proc/net/tcp", &wanted, port, inodes);
    if (!kw_buf_len(inodes))
        listed |= read_table("/proc/net/tcp6", &wanted, port, inodes);
    return listed && !inodes->failed;
}

static bool has_open(const char *process, ino_t inode)
{
    char path[sizeof "/proc//fd" + NAME_MAX], wanted[32], target[sizeof wanted];
    snprintf(path, sizeof path, "/proc/%s/fd", process);
    int len = snprintf(wanted, sizeof wanted, "socket:[%llu]", (unsigned long long)inode);
    DIR *files = opendir(path);
    bool found = false;
    for (struct dirent *file; files && !found && (file = readdir(files));)
        found = readlinkat(dirfd(files), file->d_name, target, sizeof target) == len &&
                !memcmp(target, wanted, (size_t)len);
    if (files)
        closedir(files);
    return found;
}

pid_t kw_holder_of_socket(ino_t inode)
{
    DIR *processes = opendir("/proc");
    int64_t pid = 0;
    for (struct dirent *each; processes && !pid && (each = readdir(processes));)
        if (!kw_str_to_int(kw_str_of(each->d_name), &pid) || !has_open(each->d_name, inode))
            pid = 0;
    if (processes)
        closedir(processes);
    return (pid_t)pid;
}

pid_t kw_holder_of_path(const char *path)
{
    struct sockaddr_un address;
    struct ucred peer = {0};
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 0;
    if (kw_address_unix(&address, path) &&
        !connect(fd, (struct sockaddr *)&address, sizeof address))
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    else if (errno == ECONNREFUSED || errno == ENOENT)
        peer.pid = -1;
    close(fd);
    return peer.pid;
}

bool kw_holder_name(pid_t pid, char name[KW_PROCESS_NAME])
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/comm", (int)pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    size_t len = fread(name, 1, KW_PROCESS_NAME - 1, file);
    fclose(file);
    name[len ? len - 1 : 0] = '\0'; /* over the newline */
    for (char *each = name; *each; each++)
        *each = isprint((unsigned char)*each) ? *each : '?';
    return len;
}
