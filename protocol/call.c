#include "protocol/call.h"

#include "protocol/commands/command.h"
#include "protocol/write.h"

#include <stdlib.h>

enum {
    LONGEST_FRAMING = 32 /* of one argument, or of the array */
};

struct kw_call *kw_call_new(const struct kw_str *argv, uint32_t argc)
{
    size_t room = LONGEST_FRAMING * ((size_t)argc + 1);
    for (uint32_t i = 0; i < argc; i++)
        room += argv[i].len;
    struct kw_call *call = malloc(sizeof *call + argc * sizeof *argv + room);
    if (!call)
        return NULL;
    struct kw_str *copies = (struct kw_str *)(call + 1);
    struct kw_buf raw = {.data = (char *)(copies + argc), .capacity = room}; /* never grows */
    kw_write_array(&raw, argc);
    for (uint32_t i = 0; i < argc; i++) {
        kw_write_bulk(&raw, argv[i]);
        copies[i] = (struct kw_str){raw.data + raw.tail - 2 - argv[i].len, argv[i].len};
    }
    *call = (struct kw_call){kw_command_find(argv, argc), copies, argc, kw_buf_str(&raw)};
    return call;
}

struct kw_call *kw_call_copy(const struct kw_call *call)
{
    struct kw_call *copy = kw_call_new(call->argv, call->argc);
    if (copy)
        copy->command = call->command;
    return copy;
}
