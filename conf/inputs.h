/* The files that a configuration came from, and a stamp that changes when any of them does. */
#pragma once

#include "protocol/buf.h"

#include <glob.h>

struct kw_inputs {
    struct kw_buf patterns; /* for glob(3), each ending in a NUL */
    uint64_t stamp;         /* of each pattern's files as they were when it was added */
};

/* Adds a path to a pattern, so that it matches only itself. */
void kw_inputs_escape(struct kw_buf *pattern, const char *path);

/* Lists a pattern's files in name order. Returns false, with errno set, if a folder that exists
 * cannot be read. Call globfree either way. */
bool kw_inputs_list(const char *pattern, glob_t *found);

/* Call these before reading, so that a change made meanwhile shows. */
void kw_inputs_add_pattern(struct kw_inputs *inputs, const char *pattern);
void kw_inputs_add_file(struct kw_inputs *inputs, const char *path);

/* Links are followed, so a link that now leads elsewhere is a change. */
uint64_t kw_inputs_stamp(const struct kw_inputs *inputs);

/* Whether some file is open for writing. Linux tells only its owner; for anyone else, a file that
 * was emptied in the last few seconds counts. */
bool kw_inputs_being_written(const struct kw_inputs *inputs);
