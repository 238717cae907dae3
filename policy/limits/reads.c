#include "policy/limits/reads.h"

#include "protocol/reply.h"
#include "protocol/write.h"

/* The part of the matching elements that a read keeps. */
struct window {
    uint64_t skip, count;
};

static uint64_t count_at(const struct kw_call *call, uint32_t at)
{
    int64_t number;
    if (at >= call->argc || !kw_str_to_int(call->argv[at], &number))
        return 0;
    return number < 0 ? KW_UNLIMITED : (uint64_t)number;
}

/* The last LIMIT or COUNT among the options from `at` to `end`. */
static struct window window_in(const struct kw_call *call, uint32_t at, uint32_t end)
{
    struct window window = {0, KW_UNLIMITED};
    for (; at < end; at++) {
        struct kw_str option = call->argv[at];
        if (kw_str_is(option, "limit")) {
            uint64_t skip = count_at(call, at + 1);
            window = (struct window){skip == KW_UNLIMITED ? 0 : skip, count_at(call, at + 2)};
        } else if (kw_str_is(option, "count")) {
            window.count = count_at(call, at + 1);
        } else if (kw_str_is(option, "by") || kw_str_is(option, "get") ||
                   kw_str_is(option, "frommember")) {
            at++;
        }
    }
    return window;
}

static struct window window_of(const struct kw_call *call)
{
    switch (call->command->returns) {
    case KW_RETURNS_RANGE:
    case KW_RETURNS_IDS:
        return window_in(call, 4, call->argc);
    case KW_RETURNS_SORTED:
    case KW_RETURNS_NEARBY:
        return window_in(call, 2, call->argc);
    case KW_RETURNS_STREAMS: {
        struct kw_keys keys = kw_call_keys(call);
        struct window each = window_in(call, 1, keys.first);
        return (struct window){0, each.count ? each.count : KW_UNLIMITED};
    }
    default:
        return (struct window){0, KW_UNLIMITED};
    }
}

static uint64_t through(struct window window, uint64_t matching)
{
    uint64_t rest = matching - KW_MIN(matching, window.skip);
    return KW_MIN(rest, window.count);
}

struct range {
    const char *counter; /* the command that counts it, or NULL for a range of indexes */
    bool reversed;
};

static struct range range_of(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    struct range range = {.reversed = id == KW_CMD_ZREVRANGEBYSCORE ||
                                      id == KW_CMD_ZREVRANGEBYLEX || kw_call_find(call, 4, "rev")};
    if (id == KW_CMD_ZRANGEBYLEX || id == KW_CMD_ZREVRANGEBYLEX || kw_call_find(call, 4, "bylex"))
        range.counter = "zlexcount";
    else if (id != KW_CMD_ZRANGE || kw_call_find(call, 4, "byscore"))
        range.counter = "zcount";
    return range;
}

static bool goes_by_index(const struct kw_call *call)
{
    enum kw_returns returns = call->command->returns;
    return returns == KW_RETURNS_INDEXES ||
           (returns == KW_RETURNS_RANGE && !range_of(call).counter);
}

static uint64_t index_bound(const struct kw_call *call)
{
    int64_t from;
    int64_t to;
    /* From the tail to an index counted from the head is widest in a short key. */
    if (kw_str_to_int(call->argv[2], &from) && kw_str_to_int(call->argv[3], &to) && from < 0 &&
        to >= 0)
        return KW_MIN(-(uint64_t)from, (uint64_t)to + 1);
    return kw_index_span(call->argv[2], call->argv[3], KW_UNLIMITED);
}

static uint64_t picks(const struct kw_call *call, uint64_t length)
{
    int64_t count;
    if (call->argc < 3 || !kw_str_to_int(call->argv[2], &count) || !length)
        return 0;
    return count < 0 ? -(uint64_t)count : KW_MIN((uint64_t)count, length);
}

/* A reader that waits for what is new gets it as it comes. */
static uint64_t streams_bound(const struct kw_call *call, struct kw_keys keys,
                              const uint64_t *lengths)
{
    struct window window = window_of(call);
    uint64_t total = 0;
    for (uint32_t i = 0; i < keys.count; i++) {
        struct kw_str id = call->argv[keys.first + keys.count + i];
        if (!kw_str_is(id, "$"))
            total += kw_str_is(id, "+") ? 1 : through(window, lengths ? lengths[i] : UINT32_MAX);
    }
    return total;
}

uint64_t kw_read_bound(const struct kw_call *call)
{
    enum kw_returns returns = call->command->returns;
    if (!returns || returns == KW_RETURNS_PAGE)
        return 0;
    struct kw_keys keys = kw_call_keys(call);
    if (!keys.count || keys.extra)
        return 0;
    if (goes_by_index(call))
        return index_bound(call);
    if (returns == KW_RETURNS_STREAMS)
        return streams_bound(call, keys, NULL);
    return returns == KW_RETURNS_PICKS ? picks(call, KW_UNLIMITED) : window_of(call).count;
}

bool kw_read_accepts(const struct kw_command *command, enum kw_key_type type)
{
    if (command->returns == KW_RETURNS_SORTED)
        return type == KW_TYPE_LIST || type == KW_TYPE_SET || type == KW_TYPE_ZSET;
    /* ZUNION and its kin take sets too. */
    return type == command->type || (type == KW_TYPE_SET && command->syntax == KW_SYNTAX_NUMKEYS);
}

struct spread {
    uint64_t least, most, total;
};

static struct spread spread_of(const struct kw_call *call, const uint64_t *lengths)
{
    struct spread spread = {.least = KW_UNLIMITED};
    for (uint32_t i = kw_call_keys(call).count; i--;) {
        spread.least = KW_MIN(spread.least, lengths[i]);
        spread.most = KW_MAX(spread.most, lengths[i]);
        spread.total += lengths[i];
    }
    return spread;
}

uint64_t kw_read_bound_by_lengths(const struct kw_call *call, const uint64_t *lengths)
{
    if (goes_by_index(call))
        return kw_index_span(call->argv[2], call->argv[3], lengths[0]);
    switch (call->command->returns) {
    case KW_RETURNS_PICKS:
        return picks(call, lengths[0]);
    case KW_RETURNS_UNION:
        return spread_of(call, lengths).total;
    case KW_RETURNS_INTERSECTION:
        return spread_of(call, lengths).least;
    case KW_RETURNS_STREAMS:
        return streams_bound(call, kw_call_keys(call), lengths);
    default:
        return through(window_of(call), lengths[0]);
    }
}

static void write_arguments(struct kw_buf *out, const struct kw_call *call, uint32_t from,
                            uint32_t end)
{
    for (; from < end; from++)
        kw_write_bulk(out, call->argv[from]);
}

static void write_option(struct kw_buf *out, const char *name, uint64_t value)
{
    kw_write_word(out, name);
    kw_write_bulk_int(out, (int64_t)value);
}

/* The read itself, cut short. Of two COUNT options Redis takes the last. */
static void ask_by_trial(const struct kw_call *call, uint64_t count, struct kw_buf *out)
{
    if (call->command->returns == KW_RETURNS_STREAMS) {
        uint32_t streams = kw_call_keys(call).first - 1;
        kw_write_array(out, 3 + call->argc - streams);
        kw_write_word(out, "xread");
        write_option(out, "count", count);
        write_arguments(out, call, streams, call->argc);
        return;
    }
    bool nearby = call->command->returns == KW_RETURNS_NEARBY;
    kw_write_array(out, call->argc + 2 + nearby);
    write_arguments(out, call, 0, call->argc);
    write_option(out, "count", count);
    if (nearby)
        kw_write_word(out, "any");
}

static void ask_intersection(const struct kw_call *call, uint64_t count, struct kw_buf *out)
{
    struct kw_keys keys = kw_call_keys(call);
    kw_write_array(out, keys.count + 4);
    write_option(out, call->command->type == KW_TYPE_SET ? "sintercard" : "zintercard", keys.count);
    write_arguments(out, call, keys.first, keys.first + keys.count);
    write_option(out, "limit", count);
}

static bool is_whole_stream(const struct kw_call *call)
{
    bool reversed = call->command->id == KW_CMD_XREVRANGE;
    return kw_str_is(call->argv[2 + reversed], "-") && kw_str_is(call->argv[3 - reversed], "+");
}

bool kw_read_ask(const struct kw_call *call, const uint64_t *lengths, uint64_t limit,
                 struct kw_buf *question)
{
    const struct kw_str *argv = call->argv;
    enum kw_returns returns = call->command->returns;
    struct range range = returns == KW_RETURNS_RANGE ? range_of(call) : (struct range){0};
    if (range.counter) {
        KW_WRITE_COMMAND(question, kw_str_of(range.counter), argv[1], argv[2 + range.reversed],
                         argv[3 - range.reversed]);
    } else if ((returns == KW_RETURNS_IDS && !is_whole_stream(call)) ||
               returns == KW_RETURNS_NEARBY || returns == KW_RETURNS_STREAMS) {
        uint64_t count = window_of(call).count;
        ask_by_trial(call, KW_MIN(count, limit + 1), question);
    } else if (returns == KW_RETURNS_INTERSECTION) {
        ask_intersection(call, limit + 1, question);
    } else if (returns == KW_RETURNS_UNION && spread_of(call, lengths).most <= limit) {
        kw_write_command(question, argv, call->argc);
    } else {
        return false;
    }
    return true;
}

uint64_t kw_read_count_by_answer(const struct kw_call *call, struct kw_str answer)
{
    struct kw_value value = kw_value_of(answer);
    if (value.type == ':')
        return through(window_of(call), value.number);
    return kw_read_count_in_reply(kw_read_shape(call, 2), answer);
}

enum kw_read_shape kw_read_shape(const struct kw_call *call, int resp)
{
    const struct kw_command *command = call->command;
    if (command->returns == KW_RETURNS_STREAMS)
        return KW_SHAPE_STREAMS;
    bool flat_pairs = resp == 2 && command->type != KW_TYPE_SET &&
                      (kw_call_find(call, 3, "withscores") || kw_call_find(call, 3, "withvalues"));
    return command->id == KW_CMD_HGETALL || flat_pairs ? KW_SHAPE_PAIRS : KW_SHAPE_SINGLES;
}

uint64_t kw_read_count_in_reply(enum kw_read_shape shape, struct kw_str reply)
{
    struct kw_value value = kw_value_of(reply);
    if (value.type != '*' && value.type != '%' && value.type != '~')
        return 0;
    if (shape != KW_SHAPE_STREAMS)
        return shape == KW_SHAPE_PAIRS ? value.number / 2 : value.number;
    uint64_t entries = 0;
    for (int64_t left = value.number; left > 0; left -= value.type == '%' ? 2 : 1) {
        struct kw_str pair =
            value.type == '%' ? (struct kw_str){0} : kw_value_next(&value.items).items;
        struct kw_str *from = pair.ptr ? &pair : &value.items;
        kw_value_next(from);
        entries += kw_value_next(from).number;
    }
    return entries;
}

const char *kw_read_advice(const struct kw_command *command)
{
    static const char *const by_type[] = {[KW_TYPE_HASH] = "use HSCAN",
                                          [KW_TYPE_SET] = "use SSCAN",
                                          [KW_TYPE_ZSET] = "use ZSCAN, or ZRANGE in pages",
                                          [KW_TYPE_LIST] = "use LRANGE in pages"};
    if (command->returns == KW_RETURNS_SORTED)
        return "use LIMIT";
    if (command->returns == KW_RETURNS_NEARBY)
        return "use COUNT, or ZSCAN";
    const char *advice = command->type < KW_COUNT(by_type) ? by_type[command->type] : NULL;
    return advice ? advice : "use XRANGE or XREAD with COUNT";
}

uint32_t kw_scan_count_at(const struct kw_call *call)
{
    uint32_t found = 0;
    for (uint32_t at = 3; at + 1 < call->argc; at++) {
        if (kw_str_is(call->argv[at], "count"))
            found = ++at;
        else if (kw_str_is(call->argv[at], "match"))
            at++;
    }
    return found;
}
