/* Which clients a CLIENT LIST or CLIENT KILL means. */
#pragma once

#include "proxy/conn/clients/client.h"

struct kw_filter {
    const struct kw_call *call; /* borrowed */
    uint64_t caller;
    bool skips_caller;
    bool old_form; /* CLIENT KILL address */
};

/* Returns false after writing Redis's error. */
KW_MUST_CHECK bool kw_filter_parse(struct kw_filter *filter, const struct kw_client *caller,
                                   const struct kw_call *call, struct kw_buf *error);

bool kw_filter_matches(const struct kw_filter *filter, const struct kw_client *client);
