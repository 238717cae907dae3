/* From the text after a line's `=` to the value that it stands for. */
#pragma once

#include "conf/options.h"

/* Drops the comment and the quotes. Returns the reason for refusing the text, or NULL. */
const char *kw_value_unquote(struct kw_str text, enum kw_notation notation, struct kw_buf *value,
                             bool *quoted);

/* The first variable that was not set. */
struct kw_unset {
    struct kw_str name;
    bool beyond_login; /* some unset variable was not just a URL's user or password */
};

/* Replaces ${NAME} from the environment, and $${ with ${. An unset variable stays as written. */
struct kw_unset kw_value_expand(struct kw_str text, bool is_url, struct kw_buf *value);
