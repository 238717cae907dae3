/* For subcommands that can save a key before they change it. */
#pragma once

#include "cli/subcommand.h"

#define KW_SNAPSHOT_FLAG \
    { \
        "snapshot", "FILE", "Save the key to this file first" \
    }

/* Saves the subcommand's key, if --snapshot was given. Go on only if it is done. Unless `advice`
 * is NULL, it fails if the key changed meanwhile, and gives that advice. */
enum kw_exit kw_snapshot_first(struct kw_cli *cli, const char *advice);
