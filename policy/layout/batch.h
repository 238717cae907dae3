/* Commands in their split variants, gathered into one call of a script.
 *
 * KEYS   each key, and its stem
 * ARGV   headings and runs. A heading holds until the next:
 *          "variant command type effect arguments-each"
 *        A run is of such commands on one key: repeats * 1000 + the key's index from 1, and then
 *        the arguments of each.
 * reply  a list with a note on each key; a list of {key, marker} for markers that ended or got
 *        another deadline; then each command's reply.
 */
#pragma once

#include "policy/layout/marker.h"
#include "policy/layout/variants.h"

enum {
    KW_BATCH_KEYS = 512
};

/* One command to add. */
struct kw_batch_item {
    const struct kw_call *call;
    const struct kw_variant *variant;
    bool at_once; /* a whole read must not turn into a scan */
};

/* Zero it first. */
struct kw_batch_text {
    struct kw_buf keys, arguments;
    uint32_t key_count, argument_count;
    uint32_t key_hashes[KW_BATCH_KEYS];
    struct {
        size_t offset, len;
    } key_at[KW_BATCH_KEYS];
    bool writes, rare;
    struct kw_run {
        const struct kw_command *command;
        const struct kw_variant *variant;
        uint32_t key, width, repeats;
        size_t number_at; /* in `arguments` */
    } run;
};

/* There must be room for two more keys. Returns the index of the command's key, from 0. */
uint32_t kw_batch_add(struct kw_batch_text *batch, const struct kw_batch_item *item);

struct kw_str kw_batch_key(const struct kw_batch_text *batch, uint32_t index);

void kw_batch_write(struct kw_batch_text *batch, bool by_sha1, struct kw_buf *out);

/* Takes the next key's note off the reply's list. Returns whether the key is split; if it is not,
 * only the marker's type is set. */
bool kw_batch_next_note(struct kw_str *notes, struct kw_marker *marker);

/* Empties it, but keeps its memory. */
void kw_batch_clear(struct kw_batch_text *batch);
void kw_batch_free(struct kw_batch_text *batch);
