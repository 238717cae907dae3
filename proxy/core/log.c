#include "proxy/core/log.h"

#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static atomic_int least_level = KW_LOG_INFO;

void kw_log_set_level(enum kw_log_level level)
{
    atomic_store(&least_level, level);
}

void kw_log(enum kw_log_level level, const char *format, ...)
{
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if ((int)level < atomic_load_explicit(&least_level, memory_order_relaxed))
        return;
    struct timespec now;
    struct tm parts;
    char date[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(date, sizeof date, "%FT%T", gmtime_r(&now.tv_sec, &parts));

    KW_SCOPED_BUF(line);
    kw_buf_printf(&line, "%s.%03ldZ %s: ", date, now.tv_nsec / 1000000, names[level]);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&line, format, arguments);
    va_end(arguments);
    kw_buf_blank_controls(&line, 0);
    kw_buf_add(&line, KW_STR("\n"));
    fwrite(kw_buf_str(&line).ptr, 1, kw_buf_len(&line), stderr);
}
