/* keyweir reload and keyweir override: one change, made on each proxy of a fleet. A proxy that
 * fails does not keep it from the others. */
#include "cli/remote.h"
#include "conf/options.h"
#include "conf/text.h"
#include "protocol/info.h"

/* Returns the proxy's result for --json, or NULL after saying why it failed. */
typedef json_t *push_fn(const struct kw_cli *cli, struct kw_remote *proxy);

static enum kw_exit push_to_all(struct kw_cli *cli, push_fn *push)
{
    if (kw_cli_flag(cli, "db"))
        return kw_cli_misuse(cli, "%s applies to every db", cli->subcommand->name);
    enum kw_exit status = KW_EXIT_DONE;
    KW_SCOPED_JSON(results) = json_array();
    for (size_t i = 0; i < cli->proxy_count; i++) {
        json_t *own = push(cli, &cli->proxies[i]);
        json_t *result = json_pack("{ss sb}", "proxy", cli->proxies[i].name, "ok", own != NULL);
        if (own)
            json_object_update_new(result, own);
        else
            status = KW_EXIT_FAILED;
        json_array_append_new(results, result);
    }
    if (cli->json)
        kw_cli_print_json(json_incref(results));
    return status;
}

static json_t *reload_one(const struct kw_cli *cli, struct kw_remote *proxy)
{
    KW_SCOPED_REPLY(done) = KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("RELOAD"));
    KW_SCOPED_REPLY(info) =
        done ? KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("INFO"), KW_STR("policy")) : NULL;
    if (!info)
        return NULL;
    struct kw_str hash = kw_info_value(kw_remote_str(info), "policy_hash");
    struct kw_str restarts = kw_info_value(kw_remote_str(info), "restart_needed");
    if (!cli->json)
        kw_cli_print("%s: reloaded, hash %.*s%s%.*s", proxy->name, (int)hash.len, hash.ptr,
                     restarts.len ? "; a restart is needed to change: " : "", (int)restarts.len,
                     restarts.ptr);
    json_t *names = json_array();
    while (restarts.len)
        json_array_append_new(names, kw_json_bytes(kw_str_cut(&restarts, ',')));
    return json_pack("{so so}", "hash", kw_json_bytes(hash), "restart_needed", names);
}

static enum kw_exit reload(struct kw_cli *cli)
{
    return push_to_all(cli, reload_one);
}

const struct kw_subcommand kw_reload_subcommand = {
    .name = "reload",
    .usage = "[--proxy URL]...",
    .help = "Make running proxies read their policy files now.",
    .example = "reload --proxy redis://10.0.0.1:6380 --proxy redis://10.0.0.2:6380",
    .run = reload,
};

static void print_override(const struct kw_remote *proxy, const redisReply *override)
{
    KW_SCOPED_BUF(line);
    kw_text_add_word(&line, kw_remote_text(override, "pattern"));
    kw_buf_add(&line, KW_STR(" "));
    kw_buf_add(&line, kw_remote_text(override, "option"));
    kw_buf_add(&line, KW_STR("="));
    kw_text_add_word(&line, kw_remote_text(override, "value"));
    long long ttl = kw_remote_field(override, "ttl")->integer;
    kw_cli_print("%s: %s, %lld:%02lld:%02lld left", proxy->name, kw_text_of(&line), ttl / 3600,
                 ttl / 60 % 60, ttl % 60);
}

static bool change_overrides(const struct kw_cli *cli, struct kw_remote *proxy)
{
    struct kw_str argv[KW_MOST_OVERRIDES + 5] = {KW_STR("KEYWEIR"), KW_STR("OVERRIDE")};
    size_t argc = 2;
    const char *span = kw_cli_flag(cli, "for");
    if (!span)
        argv[argc++] = KW_STR("CLEAR");
    for (size_t i = 0; i < cli->argc; i++)
        argv[argc++] = kw_str_of(cli->argv[i]);
    if (span) {
        argv[argc++] = KW_STR("FOR");
        argv[argc++] = kw_str_of(span);
    }
    KW_SCOPED_REPLY(reply) = kw_remote_call(proxy, argv, argc);
    if (reply && !span && !cli->json)
        kw_cli_print("%s: cleared %lld", proxy->name, reply->integer);
    return reply != NULL;
}

/* Whatever it did, shows what is in force afterwards. */
static json_t *override_one(const struct kw_cli *cli, struct kw_remote *proxy)
{
    if ((cli->argc || kw_cli_flag(cli, "clear")) && !change_overrides(cli, proxy))
        return NULL;
    KW_SCOPED_REPLY(list) =
        KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("OVERRIDE"), KW_STR("LIST"));
    if (!list)
        return NULL;
    json_t *overrides = json_array();
    for (size_t i = 0; i < list->elements; i++) {
        json_array_append_new(overrides, kw_json_pairs(list->element[i]));
        if (!cli->json)
            print_override(proxy, list->element[i]);
    }
    if (!list->elements && !cli->json)
        kw_cli_print("%s: no overrides", proxy->name);
    return json_pack("{so}", "overrides", overrides);
}

static enum kw_exit override(struct kw_cli *cli)
{
    const char *span = kw_cli_flag(cli, "for");
    if (kw_cli_flag(cli, "clear") || (!cli->argc && !span)) {
        if (span || cli->argc > 1)
            return kw_cli_misuse(cli, "--clear takes only a pattern");
        return push_to_all(cli, override_one);
    }
    if (cli->argc < 2)
        return kw_cli_misuse(cli, "override needs a pattern and OPTION=VALUE");
    if (!span)
        return kw_cli_misuse(cli, "say how long it should last, as in --for 30m");
    KW_SCOPED_BUF(why);
    if (!kw_override_parse_span(kw_str_of(span), &(uint64_t){0}, &why))
        return kw_cli_misuse(cli, "%s", kw_text_of(&why));
    for (size_t i = 1; i < cli->argc; i++) {
        if (!strchr(cli->argv[i], '='))
            return kw_cli_misuse(cli, "expected OPTION=VALUE; quote the pattern, and a value "
                                      "that has a space");
    }
    return push_to_all(cli, override_one);
}

const struct kw_subcommand kw_override_subcommand = {
    .name = "override",
    .usage = "[PATTERN OPTION=VALUE... --for TIME | --clear [PATTERN]]",
    .help = "Change rule options for a time; with no arguments, list the changes.",
    .example = "override 'report:*' max-value=1mb --for 30m",
    .optional_arguments = KW_MOST_OVERRIDES - 2,
    .flags =
        (const struct kw_cli_flag[]){{"for", "TIME", "How long it lasts, such as 90s, 30m or 2h"},
                                     {"clear", NULL, "End the overrides of one pattern, or all"},
                                     {0}},
    .run = override,
};
