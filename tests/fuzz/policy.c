/* A policy file is refused with a reason, or else gives a policy that can be used and printed. */
#include "conf/print.h"
#include "tests/fuzz/fuzz.h"

static void use(const struct kw_config *config)
{
    KW_SCOPED_BUF(text);
    KW_SCOPED_BUF(problems);
    kw_config_warn_of_shadows(config, &problems);
    assert(kw_policy_match(config->policy, KW_STR("user:1"), 0, KW_STR("default")));
    kw_config_hash(config);
    kw_config_print(config, &text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    assert(text);
    /* An include would read whatever files the input happens to name. */
    if (!strcasestr(text, "include")) {
        KW_SCOPED_BUF(problems);
        struct kw_config *config = kw_config_parse(text, &problems);
        assert(config || kw_buf_len(&problems));
        if (config)
            use(config);
        kw_config_unref(config);
    }
    free(text);
    return 0;
}
