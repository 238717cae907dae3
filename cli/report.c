/* keyweir report. Its text is itself a policy file, with the findings as comments. */
#include "cli/grid.h"
#include "cli/remote.h"
#include "cli/suggest.h"
#include "conf/json.h"
#include "conf/text.h"

#include <inttypes.h>
#include <locale.h>

enum {
    SHOWN_PATTERNS = 30, /* and every other one that passed a limit */
    WIDEST_PATTERN = 48,
    WIDEST_KEY = 80,
    FIGURE_WIDTH = 10
};

struct findings {
    struct kw_traffic traffic;
    uint64_t seconds;
    json_t *hot_keys;
};

static bool add_row(struct kw_traffic *traffic, const redisReply *row)
{
    struct kw_figures figures = {.commands = kw_remote_count(row, "commands"),
                                 .writes = kw_remote_count(row, "writes"),
                                 .expiring = kw_remote_count(row, "expiring_writes"),
                                 .lasting = kw_remote_count(row, "lasting_writes"),
                                 .request_bytes = kw_remote_count(row, "request_bytes"),
                                 .largest_reply = kw_remote_count(row, "largest_reply")};
    const redisReply *sizes = kw_remote_field(row, "sizes");
    for (size_t i = 0; i + 1 < sizes->elements; i += 2)
        kw_histogram_add(&figures.sizes, (uint64_t)sizes->element[i]->integer,
                         (uint64_t)sizes->element[i + 1]->integer);
    for (int id = 0; id < KW_LIMIT_COUNT; id++) {
        const redisReply *limit = kw_remote_field(row, kw_limit_name(id));
        figures.limits[id] = (struct kw_limit_figures){kw_remote_count(limit, "largest"),
                                                       kw_remote_count(limit, "refused"),
                                                       kw_remote_count(limit, "observed")};
    }
    const redisReply *example = kw_remote_field(row, "example");
    return kw_traffic_add(traffic, kw_remote_text(row, "pattern"),
                          (struct kw_str){example->str, example->len}, &figures);
}

/* Keeps each key's hottest period. */
static void add_hot_period(json_t *hot_keys, const redisReply *period)
{
    KW_SCOPED_BUF(key);
    kw_text_add_word(&key, kw_remote_text(period, "key"));
    if (kw_remote_count(period, "db"))
        kw_buf_printf(&key, " in db %" PRIu64, kw_remote_count(period, "db"));
    json_int_t qps = (json_int_t)kw_remote_count(period, "qps");
    if (qps > json_integer_value(json_object_get(hot_keys, kw_text_of(&key))))
        json_object_set_new(hot_keys, kw_text_of(&key), json_integer(qps));
}

static enum kw_exit ask(struct kw_remote *proxy, struct findings *findings)
{
    KW_SCOPED_REPLY(traffic) = KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("TRAFFIC"));
    if (!traffic)
        return KW_EXIT_FAILED;
    findings->seconds = KW_MAX(findings->seconds, kw_remote_count(traffic, "seconds"));
    const redisReply *rows = kw_remote_field(traffic, "patterns");
    for (size_t i = 0; i < rows->elements; i++)
        if (!add_row(&findings->traffic, rows->element[i]))
            return kw_cli_fail("out of memory");
    KW_SCOPED_REPLY(periods) =
        KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("HOTKEYS"), KW_STR("HISTORY"));
    for (size_t i = 0; periods && i < periods->elements; i++)
        add_hot_period(findings->hot_keys, periods->element[i]);
    return periods ? KW_EXIT_DONE : KW_EXIT_FAILED;
}

static json_t *json_of_row(const struct kw_traffic_row *row)
{
    const struct kw_figures *figures = &row->figures;
    json_t *limits = json_object();
    json_int_t refused = 0, observed = 0;
    for (int id = 0; id < KW_LIMIT_COUNT; id++) {
        const struct kw_limit_figures *limit = &figures->limits[id];
        refused += (json_int_t)limit->refused;
        observed += (json_int_t)limit->observed;
        if (limit->largest)
            json_object_set_new(limits, kw_limit_name(id),
                                json_pack("{sI sI sI}", "largest", (json_int_t)limit->largest,
                                          "refused", (json_int_t)limit->refused, "observed",
                                          (json_int_t)limit->observed));
    }
    /* A large value is refused as it arrives, before it can count as a command. */
    json_int_t commands = KW_MAX((json_int_t)figures->commands, refused);
    return json_pack("{so sI sI sI sI sI sI sI sI so}", "pattern", kw_json_bytes(row->pattern),
                     "commands", commands, "writes", (json_int_t)figures->writes, "request_bytes",
                     (json_int_t)figures->request_bytes, "p99_size",
                     (json_int_t)kw_histogram_quantile(&figures->sizes, 0.99), "largest_size",
                     (json_int_t)kw_figures_largest(figures), "largest_reply",
                     (json_int_t)figures->largest_reply, "refused", refused, "observed", observed,
                     "limits", limits);
}

static const struct {
    const char *heading, *field;
    void (*add)(struct kw_buf *out, double value);
} columns[] = {
    {"commands", "commands", kw_add_count},    {"writes", "writes", kw_add_count},
    {"sent", "request_bytes", kw_add_bytes},   {"p99 size", "p99_size", kw_add_bytes},
    {"largest", "largest_size", kw_add_bytes}, {"reply", "largest_reply", kw_add_bytes},
};

/* With no row, the headings. */
static void print_row(const json_t *row, size_t width)
{
    KW_SCOPED_BUF(line);
    kw_grid_add(&line, row ? kw_json_text(row, "pattern") : "pattern", width, false);
    for (size_t i = 0; i < KW_COUNT(columns); i++) {
        KW_SCOPED_BUF(cell);
        double value = kw_json_number(row, columns[i].field);
        if (value)
            columns[i].add(&cell, value);
        else
            kw_buf_printf(&cell, "%s", row ? "-" : columns[i].heading);
        kw_grid_add(&line, kw_text_of(&cell), FIGURE_WIDTH, true);
    }
    kw_cli_print(";   %s", kw_text_of(&line));
}

static bool is_shown(const json_t *rows, size_t index)
{
    const json_t *row = json_array_get(rows, index);
    return index < SHOWN_PATTERNS || kw_json_number(row, "refused") ||
           kw_json_number(row, "observed");
}

static void print_traffic(const json_t *rows)
{
    size_t width = strlen("pattern"), hidden = 0, i;
    json_t *row;
    json_array_foreach (rows, i, row)
        if (is_shown(rows, i))
            width = KW_MAX(width, kw_grid_width(kw_json_text(row, "pattern")));
    width = KW_MIN(width, (size_t)WIDEST_PATTERN);
    print_row(NULL, width);
    json_array_foreach (rows, i, row) {
        if (is_shown(rows, i))
            print_row(row, width);
        hidden += !is_shown(rows, i);
    }
    if (hidden)
        kw_cli_print(";   and %zu quieter patterns, which --json lists", hidden);
}

static void print_breaches(const json_t *rows, const char *field, const char *title)
{
    size_t i, printed = 0;
    json_t *row;
    json_array_foreach (rows, i, row) {
        for (int id = 0; id < KW_LIMIT_COUNT; id++) {
            const json_t *limit =
                json_object_get(json_object_get(row, "limits"), kw_limit_name(id));
            if (!kw_json_number(limit, field))
                continue;
            if (!printed++)
                printf(";\n; %s\n", title);
            kw_cli_print(";   %s: %.0f by %s, up to %.0f %s", kw_json_text(row, "pattern"),
                         kw_json_number(limit, field), kw_limit_name(id),
                         kw_json_number(limit, "largest"), kw_limit_unit(id));
        }
    }
}

/* Takes them out as it goes, hottest first. */
static void print_hot_keys(json_t *hot_keys)
{
    if (json_object_size(hot_keys))
        printf(";\n; Keys that were hot, with the most commands a second at one proxy:\n");
    for (int i = 0; i < SHOWN_PATTERNS && json_object_size(hot_keys); i++) {
        const char *key, *hottest = json_object_iter_key(json_object_iter(hot_keys));
        json_t *qps;
        json_object_foreach (hot_keys, key, qps)
            if (json_number_value(qps) > kw_json_number(hot_keys, hottest))
                hottest = key;
        KW_SCOPED_BUF(name);
        kw_grid_add(&name, hottest, KW_MIN(kw_grid_width(hottest), (size_t)WIDEST_KEY), false);
        kw_cli_print(";   %s: %.0f", kw_text_of(&name), kw_json_number(hot_keys, hottest));
        json_object_del(hot_keys, hottest);
    }
}

static void print_text(json_t *report)
{
    const json_t *rows = json_object_get(report, "patterns");
    KW_SCOPED_BUF(span);
    kw_add_seconds(&span, kw_json_number(report, "seconds"));
    if (json_array_size(rows)) {
        printf("; Traffic by key pattern over %s. Sizes are of the values written, and `reply` is\n"
               "; the largest that was sampled. Under heavy load, counts are estimates.\n;\n",
               kw_text_of(&span));
        print_traffic(rows);
    } else {
        printf("; No command with a key has been seen in %s.\n", kw_text_of(&span));
    }
    print_breaches(rows, "observed", "Commands that would have been refused, if enforced:");
    print_breaches(rows, "refused", "Commands that were refused:");
    print_hot_keys(json_object_get(report, "hot_keys"));
    printf(";\n; A suggested policy, under which all of this traffic passes:\n\n%s",
           kw_json_text(report, "policy"));
}

static enum kw_exit print_report(const struct kw_cli *cli, struct findings *findings)
{
    json_t *rows = json_array();
    kw_traffic_tidy(&findings->traffic);
    for (const struct kw_traffic_row *row = findings->traffic.rows; row; row = row->hh.next)
        json_array_append_new(rows, json_of_row(row));
    KW_SCOPED_BUF(policy);
    kw_suggest_policy(&findings->traffic, &policy);
    KW_SCOPED_JSON(report) =
        json_pack("{sI so sO ss}", "seconds", (json_int_t)findings->seconds, "patterns", rows,
                  "hot_keys", findings->hot_keys, "policy", kw_text_of(&policy));
    if (!report || policy.failed)
        return kw_cli_fail("out of memory");
    if (cli->json)
        kw_cli_print_json(json_incref(report));
    else
        print_text(report);
    return KW_EXIT_DONE;
}

static enum kw_exit run(struct kw_cli *cli)
{
    setlocale(LC_CTYPE, "");
    struct findings findings = {.hot_keys = json_object()};
    enum kw_exit status = KW_EXIT_DONE;
    for (size_t i = 0; !status && i < cli->proxy_count; i++)
        status = ask(&cli->proxies[i], &findings);
    if (!status)
        status = print_report(cli, &findings);
    for (size_t i = 0; !status && kw_cli_flag(cli, "reset") && i < cli->proxy_count; i++) {
        KW_SCOPED_REPLY(reset) =
            KW_REMOTE_CALL(&cli->proxies[i], KW_STR("KEYWEIR"), KW_STR("TRAFFIC"), KW_STR("RESET"));
        status = reset ? KW_EXIT_DONE : KW_EXIT_FAILED;
    }
    kw_traffic_clear(&findings.traffic);
    json_decref(findings.hot_keys);
    return status;
}

const struct kw_subcommand kw_report_subcommand = {
    .name = "report",
    .usage = "[--reset]",
    .help = "Show traffic by key pattern, and suggest a policy that fits it.",
    .example = "report > suggested.ini",
    .flags = (const struct kw_cli_flag[]){{"reset", NULL, "Afterwards, start counting anew"}, {0}},
    .run = run,
};
