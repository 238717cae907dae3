/* Merges the statuses of several proxies, for `top`. */
#include "cli/top/fleet.h"

/* Of two rows for one thing, the `weight` picks the one to keep, and the `sums` add up. */
static const struct merged_list {
    const char *name, *weight, *sums[3];
} lists[] = {
    {"hotkey", "qps", {"qps", "bytes_per_second"}},
    {"rejected_key", "refused", {"refused", "observed"}},
    {"bigkey", "bytes", {0}},
    {"job", "done", {0}},
    {"node", "slots", {0}},
};

static const char *const sums[] = {"commands_per_second",
                                   "refused_per_second",
                                   "observed_per_second",
                                   "connected_clients",
                                   "keyweir_memory_rss",
                                   "commands",
                                   "refused",
                                   "observed",
                                   NULL};

void kw_fleet_identify(struct kw_buf *out, const json_t *row)
{
    if (json_object_get(row, "id"))
        kw_buf_printf(out, "%s %.0f", kw_json_text(row, "proxy"), kw_json_number(row, "id"));
    else
        kw_buf_printf(out, "%.0f %s%s", kw_json_number(row, "db"), kw_json_text(row, "key_id"),
                      kw_json_text(row, "address"));
}

static void set_count(json_t *object, const char *name, double count)
{
    json_object_set_new(object, name, json_integer((json_int_t)count));
}

static void add_up(json_t *into, const json_t *from, const char *const *names)
{
    for (; *names; names++)
        set_count(into, *names, kw_json_number(into, *names) + kw_json_number(from, *names));
}

static void add_row(json_t *rows, const struct merged_list *list, json_t *row)
{
    KW_SCOPED_BUF(identity);
    kw_fleet_identify(&identity, row);
    size_t i;
    json_t *known;
    json_array_foreach (rows, i, known) {
        KW_SCOPED_BUF(other);
        kw_fleet_identify(&other, known);
        if (!kw_str_equal(kw_buf_str(&identity), kw_buf_str(&other)))
            continue;
        bool replaces = kw_json_number(row, list->weight) > kw_json_number(known, list->weight) ||
                        !strcmp(kw_json_text(row, "state"), "down");
        add_up(replaces ? row : known, replaces ? known : row, list->sums);
        if (replaces)
            json_array_set(rows, i, row);
        return;
    }
    json_array_append(rows, row);
}

static json_t *list_of(json_t *fleet, const char *name)
{
    if (!json_object_get(fleet, name))
        json_object_set_new(fleet, name, json_array());
    return json_object_get(fleet, name);
}

static void add_notice(json_t *fleet, const char *proxy, const char *text)
{
    json_array_append_new(list_of(fleet, "notices"), json_sprintf("%s: %s", proxy, text));
}

static void add_policy(json_t *fleet, const char *proxy, const json_t *status)
{
    if (!json_object_get(fleet, "policy_hash")) {
        json_object_set(fleet, "policy_hash", json_object_get(status, "policy_hash"));
        json_object_set(fleet, "policy_mode", json_object_get(status, "policy_mode"));
    }
    if (strcmp(kw_json_text(fleet, "policy_enforces"), "yes") != 0)
        json_object_set(fleet, "policy_enforces", json_object_get(status, "policy_enforces"));
    if (strcmp(kw_json_text(fleet, "policy_hash"), kw_json_text(status, "policy_hash")) != 0)
        add_notice(fleet, proxy, "Its policy is not that of the first proxy.");
}

void kw_fleet_add(json_t *fleet, const char *proxy, json_t *status)
{
    size_t i;
    json_t *item;
    json_array_append_new(list_of(fleet, "proxies"), json_string(proxy));
    if (!status)
        add_notice(fleet, proxy, "No answer; it is left out.");
    else
        add_policy(fleet, proxy, status);
    json_array_foreach (json_object_get(status, "notices"), i, item)
        add_notice(fleet, proxy, json_string_value(item));
    add_up(fleet, status, sums);
    const json_t *latency = json_object_get(status, "recent_latency_usec");
    set_count(fleet, "p50_usec",
              KW_MAX(kw_json_number(fleet, "p50_usec"), kw_json_number(latency, "p50")));
    set_count(fleet, "p99_usec",
              KW_MAX(kw_json_number(fleet, "p99_usec"), kw_json_number(latency, "p99")));
    for (const struct merged_list *list = lists; list < lists + KW_COUNT(lists); list++) {
        json_t *rows = list_of(fleet, list->name);
        json_array_foreach (json_object_get(status, list->name), i, item) {
            json_object_set_new(item, "proxy", json_string(proxy));
            add_row(rows, list, item);
        }
    }
}
