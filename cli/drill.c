/* keyweir drill: rehearses a hot key with a paced, read-only load. */
#include "cli/remote.h"
#include "protocol/commands/command.h"
#include "proxy/runtime/worker.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <uv.h>

enum {
    MOST_CLIENTS = 256,
    MOST_WORDS = 32,
    DEEPEST_PIPELINE = 64,
    POLL_MS = 20
};

/* The usual read of each type. Elements that `pick` returns take turns as its last argument. */
static const struct default_read {
    const char *read, *pick;
} default_reads[] = {
    [KW_TYPE_ANY] = {"GET", NULL},           [KW_TYPE_STRING] = {"GET", NULL},
    [KW_TYPE_HASH] = {"HGET", "HRANDFIELD"}, [KW_TYPE_SET] = {"SISMEMBER", "SRANDMEMBER"},
    [KW_TYPE_LIST] = {"LRANGE 0 99", NULL},  [KW_TYPE_ZSET] = {"ZRANGE 0 99", NULL},
};

struct drill {
    struct kw_remote *proxy;
    uint64_t rate, duration_ms, clients;
    struct kw_str argv[MOST_WORDS + 1];
    uint32_t argc;
    redisReply *elements;
    uint64_t started_ms;
    atomic_uint_fast64_t reads;
    atomic_bool over, failed;
};

struct drill_client {
    struct drill *drill;
    uv_thread_t thread;
    size_t turn;
};

static bool read_batch(struct drill_client *reader, struct kw_remote *remote, uint64_t count)
{
    struct drill *drill = reader->drill;
    size_t choices = drill->elements ? drill->elements->elements : 0;
    struct kw_str argv[MOST_WORDS + 1];
    memcpy(argv, drill->argv, sizeof argv);
    for (uint64_t i = 0; i < count; i++) {
        if (choices)
            argv[drill->argc] = kw_remote_str(drill->elements->element[reader->turn++ % choices]);
        kw_remote_send(remote, argv, drill->argc + (choices > 0));
    }
    for (uint64_t i = 0; i < count; i++) {
        KW_SCOPED_REPLY(reply) = kw_remote_read(remote);
        if (reply && reply->type != REDIS_REPLY_ERROR)
            continue;
        if (!atomic_exchange(&drill->failed, true) && reply)
            kw_cli_fail("%s", reply->str);
        return false;
    }
    drill->reads += count;
    return true;
}

static void run_reader(void *context)
{
    struct drill_client *reader = context;
    struct drill *drill = reader->drill;
    struct kw_remote remote = kw_remote_twin(drill->proxy);
    for (uint64_t done = 0; !drill->over;) {
        uint64_t due =
            (kw_clock_us() / 1000 - drill->started_ms) * drill->rate / drill->clients / 1000;
        /* What a slow server left undone is not made up for in a burst. */
        uint64_t count = KW_MIN(due - done, DEEPEST_PIPELINE);
        done = due;
        if (!count)
            uv_sleep(1);
        else if (!read_batch(reader, &remote, count))
            break;
    }
    kw_remote_close(&remote);
}

/* The key goes after the command's name. Returns false unless that is a repeatable read. */
static bool set_read(struct drill *drill, struct kw_str key, const char *text, bool picks)
{
    drill->argc = 0;
    struct kw_str rest = kw_str_of(text);
    while (rest.len && drill->argc < MOST_WORDS - 1) {
        drill->argv[drill->argc] = kw_str_cut(&rest, ' ');
        drill->argc += drill->argv[drill->argc].len > 0;
        if (drill->argc == 1)
            drill->argv[drill->argc++] = key;
    }
    if (rest.len || !drill->argc)
        return false;
    struct kw_call call = {kw_command_find(drill->argv, drill->argc), .argc = drill->argc + picks};
    return call.command->flags & KW_REPEATABLE && kw_call_arity_ok(&call);
}

static bool choose_read(struct drill *drill, struct kw_str key)
{
    KW_SCOPED_REPLY(name) = KW_REMOTE_CALL(drill->proxy, KW_STR("TYPE"), key);
    if (!name)
        return false;
    enum kw_key_type type = kw_key_type_named(kw_remote_str(name));
    if (type >= KW_COUNT(default_reads) || (!type && strcmp(name->str, "none") != 0))
        return !kw_cli_fail("reads of a %s cannot be relieved", name->str);
    const struct default_read *default_read = &default_reads[type];
    if (default_read->pick)
        drill->elements =
            KW_REMOTE_CALL(drill->proxy, kw_str_of(default_read->pick), key, KW_STR("1000"));
    return set_read(drill, key, default_read->read, default_read->pick) &&
           (!default_read->pick || drill->elements);
}

/* What the nodes had done, and how many reads had been made, at one moment. */
struct load_snapshot {
    redisReply *nodes;
    uint64_t at_ms, reads;
};

static bool take_snapshot(struct drill *drill, struct load_snapshot *loads)
{
    freeReplyObject(loads->nodes);
    loads->nodes =
        KW_REMOTE_CALL(drill->proxy, KW_STR("KEYWEIR"), KW_STR("NODELOAD"), drill->argv[0]);
    loads->at_ms = kw_clock_us() / 1000;
    loads->reads = drill->reads;
    return loads->nodes;
}

static json_int_t rate_of(const redisReply *before, const redisReply *after, const char *field,
                          uint64_t span_ms)
{
    long long change =
        kw_remote_field(after, field)->integer - kw_remote_field(before, field)->integer;
    return KW_MAX(change, 0) * 1000 / (long long)span_ms;
}

static void add_rates(json_t *result, const struct load_snapshot *first,
                      const struct load_snapshot *last)
{
    uint64_t span_ms = KW_MAX(last->at_ms - first->at_ms, 1);
    json_t *nodes = json_array();
    for (size_t i = 0; i < last->nodes->elements; i++) {
        const redisReply *after = last->nodes->element[i];
        struct kw_str name = kw_remote_text(after, "node");
        for (size_t j = 0; j < first->nodes->elements; j++) {
            const redisReply *before = first->nodes->element[j];
            if (!kw_str_equal(name, kw_remote_text(before, "node")))
                continue;
            json_array_append_new(
                nodes, json_pack("{so sI sI sf}", "node", kw_json_bytes(name), "reads_per_second",
                                 rate_of(before, after, "calls", span_ms), "commands_per_second",
                                 rate_of(before, after, "commands", span_ms), "cpu_percent",
                                 (double)rate_of(before, after, "cpu_us", span_ms) / 1e4));
        }
    }
    json_object_set_new(result, "reads_per_second",
                        json_integer((json_int_t)((last->reads - first->reads) * 1000 / span_ms)));
    json_object_set_new(result, "nodes", nodes);
}

/* Returns 1 if the relief is another than before, 0 if not, and -1 on failure. */
static int poll_relief(struct drill *drill, json_t *result)
{
    KW_SCOPED_REPLY(reply) =
        KW_REMOTE_CALL(drill->proxy, KW_STR("KEYWEIR"), KW_STR("EXPLAIN"), drill->argv[1]);
    if (!reply)
        return -1;
    json_int_t elapsed_ms = (json_int_t)(kw_clock_us() / 1000 - drill->started_ms);
    if (json_is_null(json_object_get(result, "flagged_after_ms")) &&
        kw_str_is(kw_remote_text(reply, "hot"), "yes"))
        json_object_set_new(result, "flagged_after_ms", json_integer(elapsed_ms));
    json_t *relief = kw_json_bytes(kw_remote_text(reply, "relief"));
    bool changed = !json_equal(relief, json_object_get(result, "relief"));
    json_object_set_new(result, "relief", relief);
    json_object_set_new(result, "reason", kw_json_bytes(kw_remote_text(reply, "relief_reason")));
    return changed;
}

/* The rates are those since the relief last changed, or of the second half if that was later. */
static bool measure(struct drill *drill, json_t *result)
{
    struct load_snapshot first = {0}, last = {0};
    bool going = true;
    for (uint64_t elapsed_ms = 0; going && elapsed_ms < drill->duration_ms && !drill->failed;
         elapsed_ms = kw_clock_us() / 1000 - drill->started_ms) {
        int changed = poll_relief(drill, result);
        bool anew = !first.nodes || (changed && elapsed_ms < drill->duration_ms / 2);
        going = changed >= 0 && (!anew || take_snapshot(drill, &first));
        kw_cli_progress("drill", elapsed_ms, drill->duration_ms);
        uv_sleep(POLL_MS);
    }
    going = going && first.nodes && !drill->failed && take_snapshot(drill, &last);
    if (going)
        add_rates(result, &first, &last);
    freeReplyObject(first.nodes);
    freeReplyObject(last.nodes);
    return going;
}

static bool run_load(struct drill *drill, json_t *result)
{
    struct drill_client readers[MOST_CLIENTS];
    size_t started = 0;
    drill->started_ms = kw_clock_us() / 1000;
    for (; started < drill->clients; started++) {
        readers[started] =
            (struct drill_client){.drill = drill, .turn = started * 1000 / drill->clients};
        if (uv_thread_create(&readers[started].thread, run_reader, &readers[started]))
            break;
    }
    bool done = started == drill->clients ? measure(drill, result)
                                          : !kw_cli_fail("cannot start that many clients");
    drill->over = true;
    while (started)
        uv_thread_join(&readers[--started].thread);
    return done;
}

static void print(const json_t *result)
{
    kw_cli_print("Sent %.0f %s a second through %s.", kw_json_number(result, "reads_per_second"),
                 kw_json_text(result, "command"), kw_json_text(result, "proxy"));
    if (json_is_null(json_object_get(result, "flagged_after_ms")))
        kw_cli_print("The key was not flagged: the load stayed under its thresholds.");
    else
        kw_cli_print("Flagged after %.0f ms. Relief: %s (%s).",
                     kw_json_number(result, "flagged_after_ms"), kw_json_text(result, "relief"),
                     kw_json_text(result, "reason"));
    kw_cli_print("%-24s %12s %12s %7s", "node", "such reads/s", "commands/s", "CPU");
    const json_t *nodes = json_object_get(result, "nodes");
    for (size_t i = 0; i < json_array_size(nodes); i++) {
        const json_t *node = json_array_get(nodes, i);
        kw_cli_print("%-24s %12.0f %12.0f %6.1f%%", kw_json_text(node, "node"),
                     kw_json_number(node, "reads_per_second"),
                     kw_json_number(node, "commands_per_second"),
                     kw_json_number(node, "cpu_percent"));
    }
}

static enum kw_exit drill_one(struct kw_cli *cli, struct kw_remote *proxy)
{
    struct drill drill = {.proxy = proxy, .rate = 20000, .duration_ms = 5000, .clients = 20};
    struct kw_str key = cli->key;
    const char *read = kw_cli_flag(cli, "read");
    if (!kw_cli_number(cli, "rate", &kw_rates, 1, 1000000, &drill.rate) ||
        !kw_cli_number(cli, "for", &kw_durations, 100, 600000, &drill.duration_ms) ||
        !kw_cli_number(cli, "clients", &kw_counts, 1, MOST_CLIENTS, &drill.clients))
        return KW_EXIT_USAGE;
    if (read && !set_read(&drill, key, read, false))
        return kw_cli_misuse(cli, "--read takes a repeatable read without its key, such as "
                                  "\"LRANGE 0 9\"");
    /* So that no load starts for a login that could not see its results. */
    KW_SCOPED_REPLY(allowed) = KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("EXPLAIN"), key);
    if (!allowed || (!read && !choose_read(&drill, key)))
        return KW_EXIT_FAILED;
    KW_SCOPED_JSON(result) =
        json_pack("{ss so so sn}", "proxy", proxy->name, "key", kw_json_bytes(key), "command",
                  kw_json_bytes(drill.argv[0]), "flagged_after_ms");
    bool done = run_load(&drill, result);
    if (done && cli->json)
        kw_cli_print_json(json_incref(result));
    else if (done)
        print(result);
    freeReplyObject(drill.elements);
    return done ? KW_EXIT_DONE : KW_EXIT_FAILED;
}

static enum kw_exit run(struct kw_cli *cli)
{
    enum kw_exit status = KW_EXIT_DONE;
    for (size_t i = 0; i < cli->proxy_count && status == KW_EXIT_DONE; i++)
        status = drill_one(cli, &cli->proxies[i]);
    return status;
}

const struct kw_subcommand kw_drill_subcommand = {
    .name = "drill",
    .usage = "KEY [--rate N] [--for TIME]",
    .help = "Rehearse a hot key with a bounded, read-only load.",
    .example = "drill item:1 --rate 50000 --for 10s",
    .arguments = 1,
    .flags =
        (const struct kw_cli_flag[]){{"rate", "N", "Most reads a second (20000)"},
                                     {"for", "TIME", "How long, up to 10m (5s)"},
                                     {"clients", "N", "Connections, up to 256 (20)"},
                                     {"read", "COMMAND", "The read, without its key (by type)"},
                                     {0}},
    .shared_flags = KW_ESCAPED_FLAG,
    .run = run,
};
