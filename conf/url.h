/* Addresses and Redis URLs. A reason for refusing one never quotes it: it may hold a password. */
#pragma once

#include "conf/config.h"

/* Reads host:port, [v6]:port, *:port, a port on 127.0.0.1, or a socket's path. A relative path is
 * taken from `folder`. Returns the reason for refusing it, or NULL. */
const char *kw_listen_parse(struct kw_arena *arena, struct kw_str text, const char *folder,
                            struct kw_address *address);

/* Returns the reason for refusing the URL, or NULL. Follow it with kw_url_set_login. */
const char *kw_url_parse(struct kw_arena *arena, struct kw_str text, int default_port,
                         struct kw_url *url);

/* Lets a user and a password given elsewhere replace the URL's. Afterwards a URL with a user also
 * has a password, and one without has none that is empty. */
void kw_url_set_login(struct kw_url *url, char *user, char *password);

/* The user:password part of a URL's text; empty, and at the start, if it has none. */
struct kw_str kw_url_login_part(struct kw_str text);

/* Joins a relative path to `folder`, which is empty or ends in a slash. */
char *kw_path_resolve(struct kw_arena *arena, const char *folder, struct kw_str path);

void kw_address_print(const struct kw_address *address, struct kw_buf *out);

/* Prints *** for the password. */
void kw_url_print(const struct kw_url *url, struct kw_buf *out);
