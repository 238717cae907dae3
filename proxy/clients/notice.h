/* What the stages hear of replies that they did not wait for. */
#pragma once

#include "protocol/call.h"

enum {
    KW_NOTABLE_SIZE = 8 * 1024
};

/* An error, or a reply of KW_NOTABLE_SIZE bytes or more, to a client's single command. */
struct kw_notice {
    struct kw_client *client;
    struct kw_call call; /* as it went to Redis */
    struct kw_str head;  /* the reply's start, with its first header or an error's code */
    size_t size;
};
