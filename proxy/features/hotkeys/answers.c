#include "proxy/features/hotkeys/answers.h"

#include <stdlib.h>

enum {
    ALLOCATOR_BYTES = 64 /* headers and a share of the table's buckets, for each answer */
};

struct kw_answer *kw_answer_new(const struct kw_call *call)
{
    struct kw_answer *answer = malloc(sizeof *answer);
    struct kw_call *copy = answer ? kw_call_copy(call) : NULL;
    if (!copy) {
        free(answer);
        return NULL;
    }
    *answer = (struct kw_answer){.call = copy, .refs = 1};
    return answer;
}

void kw_answer_unref(struct kw_answer *answer)
{
    if (--answer->refs)
        return;
    free((void *)answer->reply.ptr);
    free(answer->call);
    free(answer);
}

static size_t size_of(const struct kw_answer *answer)
{
    const struct kw_call *call = answer->call;
    return ALLOCATOR_BYTES + sizeof *answer + sizeof *call + call->argc * sizeof *call->argv +
           call->raw.len + answer->reply.len;
}

struct kw_answer *kw_answers_find(struct kw_answers *answers, const struct kw_call *call)
{
    if (!answers->latest || !kw_str_equal(answers->latest->call->raw, call->raw))
        HASH_FIND(hh, answers->table, call->raw.ptr, call->raw.len, answers->latest);
    return answers->latest;
}

/* Takes over a reference. */
static bool insert(struct kw_answers *answers, struct kw_answer *answer)
{
    HASH_ADD_KEYPTR(hh, answers->table, answer->call->raw.ptr, answer->call->raw.len, answer);
    if (!answer->hh.tbl) {
        kw_answer_unref(answer);
        return false;
    }
    answers->bytes += size_of(answer);
    return true;
}

struct kw_answer *kw_answers_add(struct kw_answers *answers, const struct kw_call *call)
{
    struct kw_answer *answer = kw_answer_new(call);
    return answer && insert(answers, answer) ? answer : NULL;
}

void kw_answers_fill(struct kw_answers *answers, struct kw_answer *answer, struct kw_str reply)
{
    char *copy = malloc(reply.len);
    if (!copy)
        return;
    answer->reply = (struct kw_str){memcpy(copy, reply.ptr, reply.len), reply.len};
    answers->bytes += reply.len;
}

static void take_out(struct kw_answers *answers, struct kw_answer *answer)
{
    answers->bytes -= size_of(answer);
    answers->latest = NULL;
    HASH_DEL(answers->table, answer);
}

void kw_answers_drop(struct kw_answers *answers, struct kw_answer *answer)
{
    take_out(answers, answer);
    kw_answer_unref(answer);
}

void kw_answers_sweep(struct kw_answers *answers, uint32_t most)
{
    for (uint32_t left = KW_MIN(most, HASH_COUNT(answers->table)); left && answers->table; left--) {
        struct kw_answer *oldest = answers->table;
        if (!oldest->reply.ptr) /* NOLINT(clang-analyzer-unix.Malloc): uthash misleads it */
            return;             /* it is being filled, and so is all that is younger */
        take_out(answers, oldest);
        if (oldest->used) {
            oldest->used = false;
            insert(answers, oldest);
        } else {
            kw_answer_unref(oldest);
        }
    }
}

void kw_answers_clear(struct kw_answers *answers)
{
    struct kw_answer *answer = answers->table;
    HASH_CLEAR(hh, answers->table);
    for (struct kw_answer *next; answer; answer = next) {
        next = answer->hh.next;
        kw_answer_unref(answer);
    }
    *answers = (struct kw_answers){0};
}
