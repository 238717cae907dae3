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

/* A classified call that owns its bytes, in one allocation: free() it. NULL if memory has run out.
 */
struct kw_call *kw_call_new(const struct kw_str *argv, uint32_t argc);
struct kw_call *kw_call_copy(const struct kw_call *call);
struct kw_call *kw_call_changed(const struct kw_call *call, uint32_t at, struct kw_str argument);

/* KW_CALL_NEW(KW_STR("GET"), key) */
#define KW_CALL_NEW(...) kw_call_new(KW_STRS(__VA_ARGS__))
