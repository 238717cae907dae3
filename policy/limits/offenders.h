/* The keys that were last seen to pass a limit, and who sent the commands. The caller locks. */
#pragma once

#include "policy/limits/growth.h"

enum {
    KW_MOST_OFFENDERS = 1024,
    KW_OFFENDER_SENDERS = 4,
    KW_LONGEST_KEPT_KEY = 4096,
};

/* Each text is cut to fit. */
struct kw_sender {
    uint64_t id;
    char address[KW_NAME_SIZE], user[KW_NAME_SIZE], name[KW_NAME_SIZE];
};

struct kw_offender {
    uint64_t id;
    uint32_t db;
    struct kw_breach breach; /* the latest */
    uint64_t seen_ms;

    const char *command; /* of a refusal: a name from the command table */
    uint64_t refused, observed;

    enum kw_key_type type; /* of a big key */
    struct kw_size size;
    const char *source; /* static text */

    struct kw_sender_count {
        struct kw_sender sender;
        uint64_t count;
    } senders[KW_OFFENDER_SENDERS]; /* busiest first; unused ones have no count */

    UT_hash_handle hh;
    size_t key_len;
    char key[];
};

/* Zero it first. */
struct kw_offenders {
    struct kw_offender *keys; /* longest unseen first */
};

/* Finds or adds a record, and counts the sender. NULL if memory has run out. */
struct kw_offender *kw_offenders_note(struct kw_offenders *offenders, uint64_t id,
                                      struct kw_str key, const struct kw_sender *sender,
                                      uint64_t count);
struct kw_offender *kw_offenders_find(const struct kw_offenders *offenders, uint64_t id);
void kw_offenders_remove(struct kw_offenders *offenders, struct kw_offender *offender);
void kw_offenders_clear(struct kw_offenders *offenders);

/* Fills `ranked` with every record, heaviest first, and returns their number. */
size_t kw_offenders_rank(const struct kw_offenders *offenders,
                         const struct kw_offender *ranked[KW_MOST_OFFENDERS]);
