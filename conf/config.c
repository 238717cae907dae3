#include "conf/config.h"

#include "conf/options.h"

#include <stdlib.h>

struct kw_config *kw_config_ref(struct kw_config *config)
{
    config->references++;
    return config;
}

void kw_config_unref(struct kw_config *config)
{
    if (!config || --config->references)
        return;
    kw_policy_free(config->policy);
    for (size_t i = 0; i < KW_COUNT(config->lenders); i++)
        kw_config_unref(config->lenders[i]);
    kw_buf_free(&config->inputs.patterns);
    kw_buf_free(&config->warnings);
    kw_arena_free(&config->arena);
    free(config);
}

static void copy_overrides(struct kw_config *config, const struct kw_override *overrides,
                           uint32_t count)
{
    struct kw_arena *arena = &config->arena;
    struct kw_override *copies = kw_arena_alloc(arena, count * sizeof *copies);
    for (uint32_t i = 0; copies && i < count; i++) {
        copies[i] = overrides[i];
        copies[i].pattern.ptr = kw_arena_copy(arena, overrides[i].pattern);
        copies[i].value = kw_arena_copy(arena, kw_str_of(overrides[i].value));
        if (overrides[i].change.owner)
            copies[i].change.owner = kw_arena_copy(arena, kw_str_of(overrides[i].change.owner));
    }
    config->draft.overrides = copies;
    config->draft.override_count = count;
}

struct kw_config *kw_config_derive(struct kw_config *loaded, struct kw_config *started,
                                   const struct kw_override *overrides, uint32_t count)
{
    struct kw_config *config = malloc(sizeof *config);
    if (!config)
        return NULL;
    *config = (struct kw_config){.proxy = loaded->proxy,
                                 .backend = loaded->backend,
                                 .source = loaded->source,
                                 .references = 1,
                                 .draft = loaded->draft,
                                 .lenders = {kw_config_ref(loaded), kw_config_ref(started)}};
    /* A URL takes a new login only while it names the same server. */
    KW_EACH_OPTION (option) {
        bool same_server = option->type == &kw_type_url && kw_option_same(option, loaded, started);
        if ((option->flags & KW_OPTION_RESTART) && !same_server)
            kw_option_copy(option, config, started);
    }
    copy_overrides(config, overrides, count);
    config->policy = config->arena.failed ? NULL : kw_policy_build(&config->draft);
    if (config->policy)
        return config;
    kw_config_unref(config);
    return NULL;
}

void kw_config_name_restarts(const struct kw_config *loaded, const struct kw_config *started,
                             struct kw_buf *names)
{
    const char *separator = "";
    KW_EACH_OPTION (option) {
        if ((option->flags & KW_OPTION_RESTART) && !kw_option_same(option, loaded, started)) {
            kw_buf_printf(names, "%s%s", separator, option->name);
            separator = ",";
        }
    }
}
