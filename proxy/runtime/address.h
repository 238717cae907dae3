/* Addresses as text and as the kernel takes them. */
#pragma once

#include "conf/config.h"

#include <sys/socket.h>
#include <sys/un.h>

/* host:port, [host]:port or the path. Free it; NULL if memory has run out. */
char *kw_address_name(const struct kw_address *address);

/* Returns false if the path is too long. */
KW_MUST_CHECK bool kw_address_unix(struct sockaddr_un *address, const char *path);

/* As Redis writes it in CLIENT LIST; a long path is cut. */
void kw_address_format(const struct sockaddr_storage *address, char *text, size_t size);

bool kw_address_is_local(const struct sockaddr_storage *address);
