#include "protocol/call.h"

#include "protocol/commands/command.h"
#include "protocol/write.h"

#include <stdlib.h>

enum {
    LONGEST_FRAMING = 32 /* of one argument, or of the array */
};

/* With `argument` in place of argv[at], if there is one. */
static struct kw_call *build(const struct kw_str *argv, uint32_t argc, uint32_t at,
                             struct kw_str argument)
{
    size_t room = LONGEST_FRAMING * ((size_t)argc + 1) + argument.len;
    for (uint32_t i = 0; i < argc; i++)
        room += argv[i].len;
    struct kw_call *call = malloc(sizeof *call + argc * sizeof *argv + room);
    if (!call)
        return NULL;
    struct kw_str *copies = (struct kw_str *)(call + 1);
    struct kw_buf raw = {.data = (char *)(copies + argc), .capacity = room}; /* never grows */
    kw_write_array(&raw, argc);
    for (uint32_t i = 0; i < argc; i++) {
        struct kw_str bytes = i == at ? argument : argv[i];
        kw_write_bulk(&raw, bytes);
        copies[i] = (struct kw_str){raw.data + raw.tail - 2 - bytes.len, bytes.len};
    }
    *call = (struct kw_call){kw_command_find(copies, argc), copies, argc, kw_buf_str(&raw)};
    return call;
}

struct kw_call *kw_call_new(const struct kw_str *argv, uint32_t argc)
{
    return build(argv, argc, argc, KW_STR(""));
}

struct kw_call *kw_call_changed(const struct kw_call *call, uint32_t at, struct kw_str argument)
{
    return build(call->argv, call->argc, at, argument);
}

struct kw_call *kw_call_copy(const struct kw_call *call)
{
    struct kw_call *copy = kw_call_new(call->argv, call->argc);
    if (copy)
        copy->command = call->command;
    return copy;
}
