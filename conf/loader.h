/* The state of one load, shared by the reading of files (read.c) and the steps around it. */
#pragma once

#include "conf/options.h"

#include <sys/types.h>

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

struct kw_file_id {
    dev_t device;
    ino_t inode;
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
        struct kw_file_id *items;
        size_t count;
    } files;
};

KW_PRINTF(3) void kw_loader_fail(struct kw_loader *, struct kw_place, const char *format, ...);
KW_PRINTF(3) void kw_loader_warn(struct kw_loader *, struct kw_place, const char *format, ...);

/* Expands the variables in a value and stores it in `owner`. */
void kw_loader_set(struct kw_loader *loader, struct kw_place place, const char *folder,
                   const struct kw_option *option, struct kw_str text, void *owner);

void kw_loader_read_file(struct kw_loader *loader, const char *path);
void kw_loader_read_text(struct kw_loader *loader, const char *name, struct kw_str text);
