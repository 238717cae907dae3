/* One load: the file, then the flags, then the defaults, then what holds between options. */
#include "conf/loader.h"

#include "conf/options.h"
#include "conf/url.h"

#include <stdlib.h>
#include <strings.h>

static const struct kw_option *option_named(enum kw_heading section, const char *name)
{
    KW_SCOPED_BUF(why);
    return kw_option_find(section, kw_str_of(name), &why);
}

static struct kw_place *place_of(struct kw_loader *loader, enum kw_heading section,
                                 const char *name)
{
    return &loader->set_at[option_named(section, name) - kw_options];
}

/* Lists get theirs last, and only if nothing was written, since a value would add to it. */
static void set_fallback(struct kw_loader *loader, const struct kw_option *option)
{
    kw_loader_set(loader, (struct kw_place){0}, "", option, kw_str_of(option->fallback),
                  option->section == KW_UNDER_RULE ? (void *)&loader->defaults : loader->config);
}

static void apply_flags(struct kw_loader *loader)
{
    struct kw_config *config = loader->config;
    for (size_t i = 0; i < config->source.flag_count; i++) {
        const struct kw_flag *flag = &config->source.flags[i];
        const struct kw_option *option = option_named(KW_UNDER_PROXY, flag->option);
        if (!option)
            option = option_named(KW_UNDER_BACKEND, flag->option);
        struct kw_place *place = &loader->set_at[option - kw_options];
        if (place->line && option->type->item_size)
            memset((char *)config + option->offset, 0, option->type->size);
        *place = (struct kw_place){"command line", 0};
        kw_loader_set(loader, *place, "", option, kw_str_of(flag->value), config);
        if (option->type == &kw_type_url && config->backend.url.password)
            config->backend.user = config->backend.password = NULL;
    }
}

static void check_pair(struct kw_loader *loader, enum kw_heading section, const char *cert,
                       const char *key)
{
    if (!cert != !key)
        kw_loader_fail(loader, *place_of(loader, section, cert ? "tls-cert" : "tls-key"),
                       "tls-cert and tls-key go together");
}

static bool same_listener(const struct kw_address *a, const struct kw_address *b)
{
    if (a->path || b->path)
        return a->path && b->path && !strcmp(a->path, b->path);
    return a->port && a->port == b->port && !strcasecmp(a->host, b->host);
}

static void check_clashes(struct kw_loader *loader)
{
    struct kw_addresses seen = {0};
    KW_EACH_OPTION (option) {
        const struct kw_addresses *list = (void *)((char *)loader->config + option->offset);
        for (size_t i = 0; option->type == &kw_type_listeners && i < list->count; i++) {
            for (size_t j = 0; j < seen.count; j++) {
                if (same_listener(&list->items[i], &seen.items[j]))
                    kw_loader_fail(loader, loader->set_at[option - kw_options],
                                   "the same address is listened on twice");
            }
            KW_ARENA_PUSH(&loader->scratch, &seen, list->items[i]);
        }
    }
}

static void settle_listeners(struct kw_loader *loader)
{
    const struct kw_proxy_config *proxy = &loader->config->proxy;
    struct kw_place plain = *place_of(loader, KW_UNDER_PROXY, "listen");
    struct kw_place secure = *place_of(loader, KW_UNDER_PROXY, "tls-listen");
    if (!plain.file && !proxy->tls_listen.count)
        set_fallback(loader, option_named(KW_UNDER_PROXY, "listen"));
    if (!proxy->listen.count && !proxy->tls_listen.count && !loader->mistakes && !loader->skipped)
        kw_loader_fail(loader, plain, "listen is off and there is no tls-listen");
    if (!loader->config->arena.failed)
        check_clashes(loader);
    if (proxy->tls_listen.count && !proxy->tls_cert && !proxy->tls_key)
        kw_loader_fail(loader, secure, "tls-listen needs tls-cert and tls-key");
    if (proxy->tls_client_ca && !proxy->tls_listen.count && !loader->skipped)
        kw_loader_warn(loader, *place_of(loader, KW_UNDER_PROXY, "tls-client-ca"),
                       "tls-client-ca does nothing without tls-listen");
    check_pair(loader, KW_UNDER_PROXY, proxy->tls_cert, proxy->tls_key);
}

static void settle_backend(struct kw_loader *loader)
{
    struct kw_backend_config *backend = &loader->config->backend;
    kw_url_set_login(&backend->url, backend->user, backend->password);
    check_pair(loader, KW_UNDER_BACKEND, backend->tls_cert, backend->tls_key);
    if (!backend->url.tls && !loader->skipped && (backend->tls_ca || backend->tls_cert))
        kw_loader_warn(loader,
                       *place_of(loader, KW_UNDER_BACKEND, backend->tls_ca ? "tls-ca" : "tls-cert"),
                       "Redis is reached without TLS, since url does not start with rediss");
}

/* A renewed certificate is a change too. */
static void watch_paths(struct kw_loader *loader)
{
    KW_EACH_OPTION (option) {
        if (option->type != &kw_type_path)
            continue;
        const char *path = *(char **)((char *)loader->config + option->offset);
        if (path)
            kw_inputs_add_file(loader->inputs, path);
    }
}

static int compare_names(const void *left, const void *right)
{
    const struct kw_written_rule *a = left;
    const struct kw_written_rule *b = right;
    int order = strcasecmp(a->rule.name, b->rule.name);
    return order ? order : (a->rule.index > b->rule.index) - (a->rule.index < b->rule.index);
}

/* Leaves the written rules sorted by name. */
static void check_names(struct kw_loader *loader)
{
    struct kw_written_rule *all = loader->rules.items;
    if (all)
        qsort(all, loader->rules.count, sizeof *all, compare_names);
    for (size_t i = 0; all && i < loader->rules.count; i++) {
        if (!strcasecmp(all[i].rule.name, loader->defaults.name))
            kw_loader_fail(loader, all[i].place, "that name is taken; did you mean [defaults]?");
        else if (i && !strcasecmp(all[i].rule.name, all[i - 1].rule.name))
            kw_loader_fail(loader, all[i].place, "there is already a rule %s, at %s",
                           all[i].rule.name, all[i - 1].rule.place);
    }
}

static void warn_of_ages(struct kw_loader *loader, struct kw_place place,
                         const struct kw_rule *rule)
{
    if (rule->trim_age != KW_UNLIMITED && !rule->trim_unit)
        kw_loader_warn(loader, place, "without trim-unit, trim-age leaves sorted sets alone");
}

static void inherit(struct kw_loader *loader, struct kw_written_rule *written)
{
    bool selects = false;
    KW_EACH_OPTION (option) {
        if (written->sets[option - kw_options])
            selects |= (option->flags & KW_OPTION_SELECTS) != 0;
        else if (option->section == KW_UNDER_RULE)
            kw_option_copy(option, &written->rule, &loader->defaults);
    }
    if (written->rule.buckets == KW_BUCKETS_AUTO && written->rule.max_elements.mode == KW_LIMIT_OFF)
        kw_loader_warn(loader, written->place, "auto buckets split at max-elements, which is off");
    if (written->rule.trim_length != KW_UNLIMITED && !written->rule.trim_oldest)
        kw_loader_warn(loader, written->place,
                       "without trim-oldest, trim-length leaves lists alone");
    warn_of_ages(loader, written->place, &written->rule);
    if (written->rule.on_refusal != loader->defaults.on_refusal &&
        written->rule.on_refusal == KW_REFUSAL_EVICT && !written->rule.max_value.written)
        kw_loader_warn(loader, written->place, "on-refusal does nothing until max-value is set");
    if (!selects && !loader->mistakes && !loader->skipped)
        kw_loader_fail(loader, written->place, "rule %s selects no keys: give it match, db or user",
                       written->rule.name);
}

static void settle_rules(struct kw_loader *loader)
{
    struct kw_config *config = loader->config;
    uint32_t count = (uint32_t)loader->rules.count + 1;
    struct kw_rule *rules = kw_arena_alloc(&config->arena, count * sizeof *rules);
    if (!rules || config->arena.failed)
        return;
    rules[0] = loader->defaults;
    warn_of_ages(loader, *place_of(loader, KW_UNDER_RULE, "trim-age"), rules);
    for (uint32_t i = 1; i < count; i++) {
        struct kw_written_rule *written = &loader->rules.items[i - 1];
        written->rule.index = i;
        inherit(loader, written);
        rules[i] = written->rule;
    }
    check_names(loader);
    config->draft = (struct kw_policy_draft){
        .rules = rules, .rule_count = count, .observe = config->proxy.observe};
    if (!loader->mistakes)
        config->policy = kw_policy_build(&config->draft);
}

static struct kw_config *load(const struct kw_source *source, const char *text,
                              struct kw_inputs *reloaded, struct kw_buf *problems)
{
    struct kw_config *config = calloc(1, sizeof *config);
    struct kw_loader loader = {
        .config = config, .defaults.name = "defaults", .reloading = reloaded, .problems = problems};
    struct kw_place whole = {source->path, 0};
    if (config) {
        config->references = 1;
        config->source = *source;
        loader.inputs = reloaded ? reloaded : &config->inputs;
        KW_EACH_OPTION (option)
            if (option->fallback && !option->type->item_size)
                set_fallback(&loader, option);
        if (text)
            kw_loader_read_text(&loader, "policy", kw_str_of(text), 0);
        else if (source->path)
            kw_loader_read_file(&loader, source->path);
        apply_flags(&loader);
        settle_listeners(&loader);
        settle_backend(&loader);
        watch_paths(&loader);
        settle_rules(&loader);
    }
    if (reloaded && kw_inputs_stamp(reloaded) != reloaded->stamp)
        kw_loader_fail(&loader, whole, "the policy changed while it was being read");
    if (!loader.mistakes && (!config || !config->policy || loader.scratch.failed))
        kw_loader_fail(&loader, whole, "out of memory");
    kw_arena_free(&loader.scratch);
    if (!loader.mistakes)
        return config;
    kw_config_unref(config);
    return NULL;
}

struct kw_config *kw_config_load(const struct kw_source *source, struct kw_inputs *reloaded,
                                 struct kw_buf *problems)
{
    return load(source, NULL, reloaded, problems);
}

struct kw_config *kw_config_parse(const char *text, struct kw_buf *problems)
{
    return load(&(struct kw_source){0}, text, NULL, problems);
}
