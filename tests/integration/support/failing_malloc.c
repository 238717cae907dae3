/* For LD_PRELOAD. While the file `fail-once` is in the working directory, the next allocation that
 * the one worker makes with a call stack that has not failed yet fails, and the file is removed.
 * The libraries' own allocations are spared, as libuv aborts when one fails. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

enum {
    FRAMES = 8,
    MAX_STACKS = 4096
};

static bool is_in_program(void *address)
{
    struct dl_find_object object;
    return _dl_find_object(address, &object) == 0 && object.dlfo_link_map == _r_debug.r_map;
}

struct stack {
    void *frames[FRAMES];
    long depth;
};

/* backtrace() would load a library, which LeakSanitizer then reports. */
static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *data)
{
    struct stack *stack = data;
    void *address = (void *)_Unwind_GetIP(context); /* NOLINT(performance-no-int-to-ptr) */
    if (is_in_program(address))
        stack->frames[stack->depth++] = address;
    return stack->depth < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static bool fails(void *caller)
{
    static struct stack failed[MAX_STACKS];
    static size_t count;
    struct stack stack = {0};
    if (gettid() == getpid() || !is_in_program(caller) || count == MAX_STACKS)
        return false;
    _Unwind_Backtrace(add_frame, &stack);
    for (size_t i = 0; i < count; i++)
        if (memcmp(&failed[i], &stack, sizeof stack) == 0)
            return false;
    if (unlink("fail-once") != 0)
        return false;
    failed[count++] = stack;
    backtrace_symbols_fd(stack.frames, (int)stack.depth, STDERR_FILENO);
    errno = ENOMEM;
    return true;
}

#define FAIL_OR_CALL(name, ...) \
    static typeof(name) *next; \
    if (!next) \
        next = dlsym(RTLD_NEXT, #name); \
    return fails(__builtin_return_address(0)) ? NULL : next(__VA_ARGS__)

void *malloc(size_t size)
{
    FAIL_OR_CALL(malloc, size);
}

void *calloc(size_t nmemb, size_t size)
{
    FAIL_OR_CALL(calloc, nmemb, size);
}

void *realloc(void *ptr, size_t size)
{
    FAIL_OR_CALL(realloc, ptr, size);
}

void *reallocarray(void *ptr, size_t nmemb, size_t size)
{
    FAIL_OR_CALL(reallocarray, ptr, nmemb, size);
}
