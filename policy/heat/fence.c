#include "policy/heat/fence.h"

#include "protocol/info.h"
#include "protocol/reply.h"
#include "protocol/write.h"

#include <stdio.h>

enum {
    MISSING = -2 /* as PTTL says it */
};

static uint32_t write_watch_anew(struct kw_buf *out, struct kw_str key)
{
    KW_WRITE_COMMAND(out, KW_STR("unwatcH"));
    KW_WRITE_COMMAND(out, KW_STR("watcH"), key);
    return 2;
}

uint32_t kw_source_check_write(struct kw_buf *out, struct kw_str key, bool with_watch)
{
    KW_WRITE_COMMAND(out, KW_STR("pttL"), key);
    if (with_watch)
        KW_WRITE_COMMAND(out, KW_STR("clienT"), KW_STR("INFO"));
    return 1 + with_watch;
}

static bool check_held(struct kw_str *replies, bool exists, bool with_watch, int64_t *ttl_ms)
{
    struct kw_value ttl = kw_value_next(replies);
    *ttl_ms = ttl.number;
    if (ttl.type != ':' || (ttl.number != MISSING) != exists)
        return false;
    if (!with_watch)
        return true;
    struct kw_str flags = kw_info_find(kw_value_next(replies).text, ' ', "flags", '=');
    return flags.len && !memchr(flags.ptr, 'd', flags.len);
}

uint32_t kw_watch_write(struct kw_buf *out, const struct kw_watch *watch)
{
    uint32_t count = watch->clustered ? 0 : write_watch_anew(out, watch->key);
    KW_WRITE_COMMAND(out, KW_STR("clienT"), KW_STR("TRACKING"), KW_STR("ON"));
    count += 1 + kw_fence_write(out, watch);
    /* Later fences need these two, so find out now whether the proxy's login may run them. */
    KW_WRITE_COMMAND(out, KW_STR("toucH"), watch->key);
    KW_WRITE_COMMAND(out, KW_STR("acL"), KW_STR("DRYRUN"), KW_STR("default"), KW_STR("PING"));
    KW_WRITE_COMMAND(out, KW_STR("typE"), watch->key);
    return count + 3;
}

struct kw_str kw_watch_read(struct kw_watch *watch, struct kw_str replies)
{
    struct kw_str type = kw_value_last(replies).text;
    watch->exists = !kw_str_is(type, "none");
    watch->type = kw_key_type_named(type);
    return kw_first_error(replies);
}

uint32_t kw_fence_write(struct kw_buf *out, const struct kw_watch *watch)
{
    return kw_source_check_write(out, watch->key, !watch->clustered);
}

bool kw_fence_held(const struct kw_watch *watch, struct kw_str *replies, int64_t *ttl_ms)
{
    return check_held(replies, watch->exists, !watch->clustered, ttl_ms);
}

uint32_t kw_field_ttls_write(struct kw_buf *out, struct kw_str key)
{
    KW_WRITE_COMMAND(out, KW_STR("objecT"), KW_STR("ENCODING"), key);
    KW_WRITE_COMMAND(out, KW_STR("infO"), KW_STR("keyspace"));
    return 2;
}

/* No command tells whether a large hash has a field with a TTL, short of walking it. But a plain
 * listpack cannot hold one, and INFO counts the hashes that do. */
bool kw_field_ttls_possible(struct kw_str replies, uint32_t db)
{
    if (kw_str_is(kw_value_next(&replies).text, "listpack"))
        return false;
    struct kw_value info = kw_value_next(&replies);
    char name[16];
    snprintf(name, sizeof name, "db%u", db);
    return !kw_info_part(info.text, name, "keys") || kw_info_part(info.text, name, "subexpiry") ||
           kw_info_part(info.text, name, "keys_with_volatile_items");
}

bool kw_offset_read(struct kw_offset *offset, struct kw_str info)
{
    struct kw_str stream = kw_info_value(info, "master_replid");
    if (!stream.len || stream.len >= sizeof offset->stream)
        return false;
    *offset = (struct kw_offset){.bytes = kw_info_number(info, "master_repl_offset")};
    memcpy(offset->stream, stream.ptr, stream.len);
    return true;
}

bool kw_replica_next(struct kw_str *info, struct kw_str *host, int *port)
{
    while (info->len) {
        struct kw_str line = kw_str_cut(info, '\n');
        if (!kw_str_starts(kw_str_cut(&line, ':'), KW_STR("slave")))
            continue;
        *host = kw_info_find(line, ',', "ip", '=');
        struct kw_str digits = kw_info_find(line, ',', "port", '=');
        int64_t number;
        if (!digits.len || !kw_str_to_int(digits, &number))
            continue;
        *port = (int)number;
        if (host->len && number > 0 && number <= UINT16_MAX &&
            kw_str_equal(kw_info_find(line, ',', "state", '='), KW_STR("online")))
            return true;
    }
    return false;
}

uint32_t kw_replica_probe_write(struct kw_buf *out, const struct kw_watch *watch)
{
    if (watch->clustered)
        KW_WRITE_COMMAND(out, KW_STR("readonlY"));
    uint32_t count = watch->clustered + write_watch_anew(out, watch->key);
    KW_WRITE_COMMAND(out, KW_STR("infO"), KW_STR("replication"));
    return count + 1;
}

bool kw_replica_is_ready(struct kw_str replies, const struct kw_offset *offset)
{
    struct kw_str info = kw_value_last(replies).text;
    struct kw_offset own;
    return !kw_first_error(replies).len && kw_offset_read(&own, info) &&
           !strcmp(own.stream, offset->stream) && own.bytes >= offset->bytes &&
           kw_str_equal(kw_info_value(info, "master_link_status"), KW_STR("up"));
}

bool kw_source_check_passed(struct kw_str replies, bool with_watch)
{
    int64_t ttl_ms;
    return check_held(&replies, true, with_watch, &ttl_ms);
}
