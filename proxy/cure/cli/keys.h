/* For subcommands that can save a key before they change it. */
#pragma once

#include "proxy/cli/subcommand.h"

#define KW_SNAPSHOT_FLAG \
    { \
        "snapshot", "FILE", "Save the key to this file first" \
    }

/* Saves the subcommand's first argument, if --snapshot was given. Go on only if it is done. With
 * `must_be_exact`, it fails if the key changed meanwhile, unless --force was given. */
enum kw_exit kw_snapshot_first(struct kw_cli *cli, bool must_be_exact);
