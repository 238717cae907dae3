#include "conf/json.h"

#include "conf/text.h"

#include <time.h>

json_t *kw_json_bytes(struct kw_str bytes)
{
    KW_SCOPED_BUF(text);
    kw_text_add_printable(&text, bytes);
    return json_string(kw_text_of(&text));
}

json_t *kw_json_time(int64_t unix_ms)
{
    char text[32] = "";
    struct tm parts;
    if (gmtime_r(&(time_t){unix_ms / 1000}, &parts))
        (void)strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return json_string(text);
}
