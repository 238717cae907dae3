/* What Linux tells of the sockets that listen on an address, and of their processes. */
#pragma once

#include "protocol/buf.h"

#include <sys/socket.h>
#include <sys/types.h>

/* Adds an ino_t for each TCP listener that takes connections to the address, or to some address
 * that it stands for. Returns false if that cannot be found out. */
bool kw_holders_of_port(const struct sockaddr *address, socklen_t len, struct kw_buf *inodes);

/* The process that has a socket open, or 0 if none can be seen. */
pid_t kw_holder_of_socket(ino_t inode);

/* The process that listens on a unix socket: 0 if it cannot be seen, and -1 if there is none. */
pid_t kw_holder_of_path(const char *path);

enum {
    KW_PROCESS_NAME = 17
};

/* Returns false if the process cannot be seen. The name is printable. */
bool kw_holder_name(pid_t pid, char name[KW_PROCESS_NAME]);
