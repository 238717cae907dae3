/* Commands in their split forms, gathered into one call of a script.
 *
 * KEYS   each key, and its stem
 * ARGV   the start of the generation of any new key; the registry's `born`, if a new key may be
 *        split only while that stands; then runs of like commands. A run is a heading,
 *          "form command type effect key-index buckets-if-new arguments-each repeats",
 *        and the arguments of each command.
 * reply  a list with each key's marker or else its type; a list of {key, marker} for markers that
 *        ended or got another deadline; then each command's reply.
 */
#pragma once

#include "policy/layout/forms.h"

enum {
    KW_BATCH_KEYS = 64
};

/* One command to add. */
struct kw_batch_item {
    const struct kw_call *call;
    const struct kw_form *form;
    uint32_t buckets; /* for the key that it may create; 0 for a plain one */
    bool at_once;     /* a whole read must not be put off to a scan */
};

/* Zero it first. */
struct kw_batch_text {
    struct kw_buf keys, arguments;
    uint32_t key_count, argument_count;
    struct {
        size_t offset, len;
    } key_at[KW_BATCH_KEYS];
    bool writes, rare;
    struct kw_run {
        const struct kw_command *command;
        uint32_t key, buckets, width, repeats;
        size_t repeats_at; /* in `arguments` */
    } run;
};

/* There must be room for two more keys. Returns the index of the command's key, from 0. */
uint32_t kw_batch_add(struct kw_batch_text *batch, const struct kw_batch_item *item);

struct kw_str kw_batch_key(const struct kw_batch_text *batch, uint32_t index);

/* Writes the call. `random` must not repeat; `born` may be empty. */
void kw_batch_write(struct kw_batch_text *batch, uint64_t random, const char *born, bool by_sha1,
                    struct kw_buf *out);

/* Empties it, but keeps its memory. */
void kw_batch_clear(struct kw_batch_text *batch);
void kw_batch_free(struct kw_batch_text *batch);
