/* The state of one load, shared by the reading of files (read.c) and the steps around it. */
#pragma once

#include "conf/options.h"

#include <sys/stat.h>

/* A line of a file, a whole file (line 0), or the command line (no file). */
struct kw_place {
    const char *file;
    unsigned line;
};

struct kw_written_rule {
    struct kw_rule rule;
    struct kw_place place;
    bool sets[KW_MOST_OPTIONS]; /* for each row of the option table */
};

struct kw_loader {
    struct kw_config *config;
    struct kw_arena scratch;
    struct kw_inputs *inputs;
    bool reloading;
    struct kw_buf *problems;
    size_t mistakes;
    bool skipped; /* a value was left out, for want of an environment variable */
    struct kw_rule defaults;
    struct kw_place set_at[KW_MOST_OPTIONS]; /* outside rules */
    struct {
        struct kw_written_rule *items;
        size_t count;
    } rules;
    struct {
        struct stat *items;
        size_t count;
    } files;
};

KW_PRINTF(3) void kw_loader_fail(struct kw_loader *, struct kw_place, const char *format, ...);
KW_PRINTF(3) void kw_loader_warn(struct kw_loader *, struct kw_place, const char *format, ...);

/* Expands the variables in a value and stores it in `owner`. */
void kw_loader_set(struct kw_loader *loader, struct kw_place place, const char *folder,
                   const struct kw_option *option, struct kw_str text, void *owner);

void kw_loader_read_file(struct kw_loader *loader, const char *path);
void kw_loader_read_text(struct kw_loader *loader, const char *path, struct kw_str text,
                         unsigned depth);

/* Drops the comment and the quotes from the text after a line's `=`. Returns the reason for
 * refusing the text, or NULL. */
const char *kw_value_unquote(struct kw_str text, enum kw_notation notation, struct kw_buf *value,
                             bool *quoted);

/* The first variable that was not set. */
struct kw_unset {
    struct kw_str name;
    bool beyond_login; /* some unset variable was not just a URL's user or password */
};

/* Replaces ${NAME} from the environment, and $${ with ${. An unset variable stays as written. */
struct kw_unset kw_value_expand(struct kw_str text, bool is_url, struct kw_buf *value);
