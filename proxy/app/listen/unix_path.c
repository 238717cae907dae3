#include "proxy/app/listen/unix_path.h"

#include "proxy/app/listen/claim.h"
#include "proxy/app/listen/holders.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

struct second_name {
    char text[sizeof(struct sockaddr_un) + 24];
};

static struct second_name second_name(const struct kw_unix_path *path, ino_t inode)
{
    struct second_name name;
    snprintf(name.text, sizeof name.text, "%s~%llu", path->name, (unsigned long long)inode);
    return name;
}

static bool leads_to(const char *name, ino_t inode)
{
    struct stat file;
    return !lstat(name, &file) && S_ISSOCK(file.st_mode) && file.st_ino == inode;
}

static void remove_second_name(const struct kw_unix_path *path, ino_t inode)
{
    struct second_name name = second_name(path, inode);
    if (leads_to(name.text, inode))
        unlink(name.text);
}

bool kw_unix_path_put_back(const struct kw_unix_path *path, ino_t inode)
{
    struct second_name name = second_name(path, inode);
    return leads_to(name.text, inode) && !rename(name.text, path->name);
}

/* A claim tells without a connection. A second name may be too long to connect to. */
static bool is_abandoned(const char *name)
{
    struct stat file;
    char shorter[32];
    int fd = open(name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT;
    snprintf(shorter, sizeof shorter, "/proc/self/fd/%d", fd);
    bool fits = strlen(name) < sizeof((struct sockaddr_un){0}).sun_path;
    bool abandoned = !fstat(fd, &file) && S_ISSOCK(file.st_mode) && !kw_claim_exists(&file) &&
                     kw_holder_of_path(fits ? name : shorter) < 0;
    close(fd);
    return abandoned;
}

void kw_unix_path_keep_previous(struct kw_unix_path *path, ino_t inode)
{
    struct second_name name = second_name(path, inode);
    if (!is_abandoned(path->name) && !link(path->name, name.text))
        path->previous = inode;
}

void kw_unix_path_tidy(struct kw_unix_path *path)
{
    struct second_name name = second_name(path, path->previous);
    if (path->previous && is_abandoned(name.text)) {
        remove_second_name(path, path->previous);
        path->previous = 0;
    }
}

bool kw_unix_path_is_vacant(const struct kw_unix_path *path)
{
    return !leads_to(path->name, path->inode) && is_abandoned(path->name);
}

void kw_unix_path_leave(struct kw_unix_path *path)
{
    kw_unix_path_tidy(path);
    if (leads_to(path->name, path->inode) && !kw_unix_path_put_back(path, path->previous))
        unlink(path->name);
    remove_second_name(path, path->previous);
    remove_second_name(path, path->inode);
    path->previous = 0;
}
