/* Tells whether the subcommand's key changes, with WATCH on a connection of its own. */
#pragma once

#include "cli/remote.h"
#include "policy/bigkeys/archive.h"

#define KW_SCOPED_WATCHER(name) __attribute__((cleanup(kw_remote_close))) struct kw_remote name

/* Returns false if the key cannot be watched; watcher->context is NULL if the proxy is away. */
bool kw_key_watch_start(struct kw_remote *watcher, const struct kw_cli *cli);
enum kw_key_change kw_key_watch_end(struct kw_remote *watcher);
