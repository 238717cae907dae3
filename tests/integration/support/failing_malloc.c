/* For LD_PRELOAD. While the file `fail-once` is in the working directory, the next allocation that
 * a worker makes with a call stack that has not failed yet fails, and the file is removed. The
 * libraries' own allocations are spared, as libuv aborts when one fails. */
#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    FRAMES = 7,
    MAX_STACKS = 4096
};

static bool is_in_program(void *address)
{
    struct dl_find_object object;
    return _dl_find_object(address, &object) == 0 && object.dlfo_link_map == _r_debug.r_map;
}

static bool fails(void *caller)
{
    static _Thread_local void *failed[MAX_STACKS][FRAMES];
    static _Thread_local size_t count;
    if (gettid() == getpid() || !is_in_program(caller) || count == MAX_STACKS)
        return false;
    memset(failed[count], 0, sizeof *failed);
    backtrace(failed[count], FRAMES);
    for (size_t i = 0; i < count; i++)
        if (memcmp(failed[i], failed[count], sizeof *failed) == 0)
            return false;
    if (unlink("fail-once") != 0)
        return false;
    backtrace_symbols_fd(failed[count++], FRAMES, STDERR_FILENO);
    errno = ENOMEM;
    return true;
}

#define FAIL_OR_CALL(name, ...) \
    static _Thread_local typeof(name) *next; \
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
