/* Distinct reads of one key in one protocol, each with its reply once that is known. */
#pragma once

#include "protocol/call.h"
#include "protocol/hash.h"

struct kw_answer {
    struct kw_call *call;
    struct kw_str reply; /* has a NULL ptr until it is known */
    uint32_t refs;
    bool used; /* since the last sweep passed it */
    UT_hash_handle hh;
};

/* Zero first. */
struct kw_answers {
    struct kw_answer *table;
    struct kw_answer *latest; /* to be found, which saves hashing a read that repeats */
    size_t bytes;
};

/* Returns one reference to an answer in no table, or NULL if memory has run out. */
struct kw_answer *kw_answer_new(const struct kw_call *call);
void kw_answer_unref(struct kw_answer *answer);

static inline struct kw_answer *kw_answer_ref(struct kw_answer *answer)
{
    answer->refs++;
    return answer;
}

struct kw_answer *kw_answers_find(struct kw_answers *answers, const struct kw_call *call);

/* Returns the table's own reference, or NULL if memory has run out. */
struct kw_answer *kw_answers_add(struct kw_answers *answers, const struct kw_call *call);

/* Keeps a copy of the reply, if there is memory. */
void kw_answers_fill(struct kw_answers *answers, struct kw_answer *answer, struct kw_str reply);

void kw_answers_drop(struct kw_answers *answers, struct kw_answer *answer);

/* Looks at the `most` oldest, and drops those that were not used since they were last looked at. */
void kw_answers_sweep(struct kw_answers *answers, uint32_t most);

void kw_answers_clear(struct kw_answers *answers);
