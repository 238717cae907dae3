/* One command as a client sent it. */
#pragma once

#include "protocol/str.h"

struct kw_command;

/* Everything is borrowed, and gone when the function that was handed the call returns. */
struct kw_call {
    const struct kw_command *command; /* never NULL once classified */
    const struct kw_str *argv;
    uint32_t argc;
    struct kw_str raw; /* the same arguments as a RESP array */
};
