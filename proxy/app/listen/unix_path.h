/* A unix socket's path leads to one process only, so an upgrade takes it from the old one. The old
 * socket keeps a second name meanwhile, PATH~INODE, from which either process can put it back. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct kw_unix_path {
    char *name;     /* NULL for a TCP listener */
    ino_t inode;    /* of this process's socket */
    ino_t previous; /* of the one that it replaced, while that has its second name; or 0 */
};

/* Call before replacing the socket that is there. */
void kw_unix_path_keep_previous(struct kw_unix_path *path, ino_t inode);

/* Removes the previous socket's second name if its process has gone. */
void kw_unix_path_tidy(struct kw_unix_path *path);

/* Whether there is no file, or only a socket on which no one listens. */
bool kw_unix_path_is_vacant(const struct kw_unix_path *path);

/* Gives the path back to a socket. Returns false if that has no second name left. */
bool kw_unix_path_put_back(const struct kw_unix_path *path, ino_t inode);

/* Gives the path to the previous process, or else removes it, unless a newer one has taken it. */
void kw_unix_path_leave(struct kw_unix_path *path);
