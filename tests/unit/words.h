/* Builds a classified call from a line of words. */
#pragma once

#include "protocol/commands/command.h"

/* Valid until the next use. The word '' stands for an empty argument. */
static inline const struct kw_call *call_of(const char *line)
{
    static struct kw_str argv[64];
    static struct kw_call call = {.argv = argv};
    struct kw_str rest = kw_str_of(line);
    for (call.argc = 0; rest.len; call.argc++) {
        argv[call.argc] = kw_str_cut(&rest, ' ');
        if (kw_str_is(argv[call.argc], "''"))
            argv[call.argc].len = 0;
    }
    call.command = kw_command_find(argv, call.argc);
    return &call;
}
