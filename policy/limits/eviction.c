#include "policy/limits/eviction.h"

#include "protocol/write.h"

#include <errno.h>
#include <stdlib.h>
#include <time.h>

enum {
    MOST_SCRIPT_ARGUMENTS = 7000 /* that Lua can unpack */
};

/* For a condition on several keys, of which only some are to be evicted. The first ARGV[1] keys are
 * those, and the write follows. The first loop changes nothing: it fails now if the second would,
 * since a script is not rolled back. */
static const char script[] =
    "for i = 1, ARGV[1] do redis.call('SET', KEYS[i], '', 'PXAT', 1, 'NX') end "
    "local reply = redis.pcall(unpack(ARGV, 2)) "
    "if reply == 1 then for i = 1, ARGV[1] do redis.call('SET', KEYS[i], '', 'PXAT', 1) end end "
    "return reply";

struct kw_groups kw_call_values(const struct kw_call *call, uint32_t readable)
{
    if (!kw_command_replaces_strings(call->command))
        return (struct kw_groups){0};
    struct kw_groups groups = kw_call_stored(call, readable);
    return (struct kw_groups){groups.first + call->command->stores.skip, groups.count};
}

/* The options of SET and MSETEX. */
enum option {
    OPTION_OTHER,
    OPTION_COMPARISON,
    OPTION_KEEPTTL,
    OPTION_EX,
    OPTION_PX,
    OPTION_EXAT,
    OPTION_PXAT
};

static const struct {
    const char *word;
    enum option option;
} words[] = {{"ex", OPTION_EX},           {"px", OPTION_PX},
             {"exat", OPTION_EXAT},       {"pxat", OPTION_PXAT},
             {"keepttl", OPTION_KEEPTTL}, {"ifeq", OPTION_COMPARISON},
             {"ifne", OPTION_COMPARISON}, {"ifdeq", OPTION_COMPARISON},
             {"ifdne", OPTION_COMPARISON}};

static uint32_t width_of(enum option option)
{
    return option == OPTION_OTHER || option == OPTION_KEEPTTL ? 1 : 2;
}

/* One that lacks its argument counts as OPTION_OTHER, and so is left for Redis to refuse. */
static enum option option_at(const struct kw_call *call, uint32_t at)
{
    for (size_t i = 0; i < KW_COUNT(words); i++)
        if (kw_str_is(call->argv[at], words[i].word))
            return at + width_of(words[i].option) <= call->argc ? words[i].option : OPTION_OTHER;
    return OPTION_OTHER;
}

static uint32_t first_option(const struct kw_call *call)
{
    struct kw_groups values = kw_call_values(call, call->argc);
    return values.count ? values.first + 2 * values.count - 1 : call->argc;
}

struct expiry {
    enum option option; /* OPTION_OTHER for none */
    struct kw_str time;
    bool conflicts;
};

static struct expiry expiry_of(const struct kw_call *call)
{
    enum kw_command_id id = call->command->id;
    if (id == KW_CMD_SETEX || id == KW_CMD_PSETEX)
        return (struct expiry){id == KW_CMD_SETEX ? OPTION_EX : OPTION_PX, call->argv[2], false};
    struct expiry expiry = {0};
    for (uint32_t at = first_option(call); at < call->argc;) {
        enum option option = option_at(call, at);
        at += width_of(option);
        /* An option may be repeated, and then its last time counts. */
        if (option >= OPTION_KEEPTTL)
            expiry =
                (struct expiry){option, call->argv[at - 1],
                                expiry.conflicts || (expiry.option && expiry.option != option)};
    }
    return expiry;
}

bool kw_call_sets_expiry(const struct kw_call *call)
{
    return kw_call_values(call, call->argc).count && expiry_of(call).option >= OPTION_EX;
}

bool kw_call_only_creates(const struct kw_call *call)
{
    return kw_call_find(call, first_option(call), "nx");
}

/* NULL if Redis would accept the time. Otherwise one that is sure to get the same error, whatever
 * Redis's clock says. */
static const char *invalid_time(struct expiry expiry)
{
    int64_t ms;
    if (expiry.option < OPTION_EX)
        return NULL;
    if (!kw_str_to_int(expiry.time, &ms))
        return "x";
    bool in_seconds = expiry.option == OPTION_EX || expiry.option == OPTION_EXAT;
    bool from_now = expiry.option == OPTION_EX || expiry.option == OPTION_PX;
    bool valid = ms > 0 && !(in_seconds && __builtin_mul_overflow(ms, 1000, &ms)) &&
                 !(from_now && __builtin_add_overflow(ms, (int64_t)time(NULL) * 1000, &ms));
    return valid ? NULL : "0";
}

/* A command whose length is not known until its end. */
struct draft {
    struct kw_buf arguments;
    uint32_t count;
};

static void add(struct draft *draft, struct kw_str argument)
{
    kw_write_bulk(&draft->arguments, argument);
    draft->count++;
}

static void add_all(struct draft *draft, const struct kw_call *call, uint32_t from, uint32_t end)
{
    while (from < end)
        add(draft, call->argv[from++]);
}

static void add_number(struct draft *draft, uint32_t number)
{
    kw_write_bulk_int(&draft->arguments, number);
    draft->count++;
}

static void finish(struct draft *draft, struct kw_eviction *eviction)
{
    kw_write_array(&eviction->commands, draft->count);
    kw_buf_add(&eviction->commands, kw_buf_str(&draft->arguments));
    eviction->commands.failed |= draft->arguments.failed;
    eviction->count++;
    kw_buf_free(&draft->arguments);
}

/* The call's options, with an expiry that has passed or that is as wrong as the call's. */
static void add_expired_options(struct draft *draft, const struct kw_call *call)
{
    struct expiry expiry = expiry_of(call);
    const char *invalid = invalid_time(expiry);
    add(draft, KW_STR("PXAT"));
    add(draft, kw_str_of(invalid ? invalid : "1"));
    if (expiry.conflicts)
        add(draft, KW_STR("KEEPTTL"));
    for (uint32_t at = first_option(call); at < call->argc;) {
        enum option option = option_at(call, at);
        if (option < OPTION_KEEPTTL)
            add_all(draft, call, at, at + width_of(option));
        at += width_of(option);
    }
}

static void write_set(const struct kw_call *call, struct kw_str key, struct kw_eviction *eviction)
{
    struct draft draft = {0};
    add(&draft, KW_STR("SET"));
    add(&draft, key);
    add(&draft, KW_STR(""));
    add_expired_options(&draft, call);
    eviction->counts_as_nx =
        call->command->id == KW_CMD_SETNX || call->command->id == KW_CMD_MSETNX;
    if (eviction->counts_as_nx)
        add(&draft, KW_STR("NX"));
    if (call->command->id == KW_CMD_GETSET)
        add(&draft, KW_STR("GET"));
    finish(&draft, eviction);
}

static void write_for_one_key(const struct kw_call *call, struct kw_eviction *eviction)
{
    const char *invalid = call->command->id == KW_CMD_SET ? NULL : invalid_time(expiry_of(call));
    if (!invalid) {
        write_set(call, call->argv[1], eviction);
        return;
    }
    /* The error names the command. */
    KW_WRITE_COMMAND(&eviction->commands, call->argv[0], call->argv[1], kw_str_of(invalid),
                     KW_STR(""));
    eviction->count++;
}

struct pair {
    const struct kw_str *key; /* in the call's arguments, so the value follows it */
    bool over;
};

struct pairs {
    struct pair *items;
    uint32_t count;
};

static int by_position(const void *left, const void *right)
{
    const struct pair *a = left, *b = right;
    return (a->key > b->key) - (a->key < b->key);
}

static int by_key(const void *left, const void *right)
{
    struct kw_str a = *((const struct pair *)left)->key, b = *((const struct pair *)right)->key;
    int order = a.len == b.len ? memcmp(a.ptr, b.ptr, a.len) : a.len < b.len ? -1 : 1;
    return order ? order : by_position(left, right);
}

static int over_first(const void *left, const void *right)
{
    const struct pair *a = left, *b = right;
    return a->over != b->over ? b->over - a->over : by_position(left, right);
}

/* Of a key that is named twice, only the last value would have stayed. */
static void keep_last_values(struct pairs *pairs)
{
    struct pair *items = pairs->items;
    uint32_t kept = 0;
    qsort(items, pairs->count, sizeof *items, by_key);
    for (uint32_t i = 0; i < pairs->count; i++)
        if (i + 1 == pairs->count || !kw_str_equal(*items[i].key, *items[i + 1].key))
            items[kept++] = items[i];
    pairs->count = kept;
}

/* The call up to its options, with only these pairs. */
static void add_pairs(struct draft *draft, const struct kw_call *call, struct pairs pairs)
{
    add(draft, call->argv[0]);
    if (call->command->id == KW_CMD_MSETEX)
        add_number(draft, pairs.count);
    for (const struct pair *pair = pairs.items; pair < pairs.items + pairs.count; pair++) {
        add(draft, pair->key[0]);
        add(draft, pair->over ? KW_STR("") : pair->key[1]);
    }
}

static void write_script(const struct kw_call *call, struct pairs all, uint32_t over,
                         struct kw_eviction *eviction)
{
    struct draft draft = {0};
    add(&draft, KW_STR("EVAL"));
    add(&draft, kw_str_of(script));
    add_number(&draft, all.count);
    for (uint32_t i = 0; i < all.count; i++)
        add(&draft, *all.items[i].key);
    add_number(&draft, over);
    add_pairs(&draft, call, all);
    add_all(&draft, call, first_option(call), call->argc);
    finish(&draft, eviction);
    eviction->is_script = true;
}

/* Keys are evicted first, so that no reader finds a new value beside an old one. */
static void write_in_parts(const struct kw_call *call, struct pairs over, struct pairs fitting,
                           struct kw_eviction *eviction)
{
    if (over.count && call->command->id == KW_CMD_MSETEX) {
        struct draft draft = {0};
        add_pairs(&draft, call, over);
        add_expired_options(&draft, call);
        finish(&draft, eviction);
    } else {
        for (uint32_t i = 0; i < over.count; i++)
            write_set(call, *over.items[i].key, eviction);
    }
    if (fitting.count) {
        struct draft draft = {0};
        add_pairs(&draft, call, fitting);
        add_all(&draft, call, first_option(call), call->argc);
        finish(&draft, eviction);
    }
}

static bool has_condition(const struct kw_call *call)
{
    return call->command->id == KW_CMD_MSETNX || kw_call_only_creates(call) ||
           kw_call_find(call, first_option(call), "xx");
}

static int write_for_pairs(const struct kw_call *call, const bool *is_over,
                           struct kw_eviction *eviction)
{
    struct kw_groups values = kw_call_values(call, call->argc);
    struct pairs all = {calloc(values.count, sizeof *all.items), values.count};
    if (!all.items)
        return -ENOMEM;
    for (uint32_t i = 0; i < all.count; i++)
        all.items[i] = (struct pair){&call->argv[values.first + 2 * i - 1], is_over[i]};
    keep_last_values(&all);
    qsort(all.items, all.count, sizeof *all.items, over_first);
    uint32_t over = 0;
    while (over < all.count && all.items[over].over)
        over++;

    int status = 0;
    if (!over || over == all.count || !has_condition(call))
        write_in_parts(call, (struct pairs){all.items, over},
                       (struct pairs){all.items + over, all.count - over}, eviction);
    else if (call->argc <= MOST_SCRIPT_ARGUMENTS)
        write_script(call, all, over, eviction);
    else
        status = -E2BIG;
    free(all.items);
    return status;
}

int kw_eviction_write(const struct kw_call *call, const bool *over, struct kw_eviction *eviction)
{
    int status = 0;
    if (call->command->stores.repeats)
        status = write_for_pairs(call, over, eviction);
    else
        write_for_one_key(call, eviction);
    return eviction->commands.failed ? -ENOMEM : status;
}
