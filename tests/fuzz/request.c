/* A client's bytes: framing does not depend on how they are cut, and every judge stays in bounds.
 */
#include "conf/config.h"
#include "policy/limits/reads.h"
#include "policy/limits/values.h"
#include "protocol/frame.h"
#include "protocol/slot.h"
#include "tests/fuzz/fuzz.h"

static struct kw_scope scope(void)
{
    static struct kw_config *config;
    if (!config) {
        KW_SCOPED_BUF(problems);
        config = kw_config_parse("[defaults]\nmax-value = 20\nmax-elements = 3\nmax-read = 3\n"
                                 "[rule r]\nmatch = a*[b-d]?\nmax-value = off\n",
                                 &problems);
    }
    return (struct kw_scope){config->policy, 0, KW_STR("default")};
}

static void judge_values(struct kw_call *call, uint32_t known)
{
    struct kw_scope where = scope();
    struct kw_breach breach = {0};
    kw_judge_values(&where, call, known, false, &breach);
    assert(breach.key_at < call->argc);
}

static void judge_read(const struct kw_call *call)
{
    KW_SCOPED_BUF(question);
    uint64_t *lengths = calloc(call->argc, sizeof *lengths);
    assert(lengths);
    for (uint32_t i = 0; i < call->argc; i++)
        lengths[i] = 1000 * call->argv[i].len;
    if (kw_read_bound_by_lengths(call, lengths) > 3 && kw_read_ask(call, lengths, 3, &question))
        assert(is_one_reply(kw_buf_str(&question)));
    free(lengths);
}

static void examine(struct kw_call *call)
{
    call->command = kw_command_find(call->argv, call->argc);
    struct kw_keys keys = kw_call_routing_keys(call);
    for (uint32_t i = 0; i < kw_keys_count(keys); i++) {
        assert(kw_keys_at(keys, i) < call->argc);
        assert(kw_key_slot(call->argv[kw_keys_at(keys, i)]) < KW_SLOTS);
    }
    struct kw_groups stored = kw_call_stored(call, call->argc);
    assert(!stored.count ||
           stored.first + stored.count * call->command->stores.width <= call->argc);
    kw_call_blocks(call);
    judge_values(call, call->argc);
    if (kw_command_grows(call->command))
        kw_call_growth(call);
    if (kw_read_bound(call))
        judge_read(call);
}

static void examine_unfinished(struct kw_arguments *arguments, struct kw_str input)
{
    struct kw_frame frame;
    kw_frame_peek(arguments, input, &frame);
    assert(frame.known <= frame.call.argc);
    if (frame.known > 2) {
        frame.call.command = kw_command_find(frame.call.argv, frame.known - 1);
        judge_values(&frame.call, frame.known);
    }
}

/* Frames the first command as it arrives `step` bytes at a time. */
static void check_in_pieces(struct kw_str input, size_t step, enum kw_frame_status expected,
                            const struct kw_frame *whole)
{
    struct kw_framer framer = {0};
    struct kw_arguments arguments = {0};
    enum kw_frame_status status = KW_FRAME_MORE;
    for (size_t len = 0; status == KW_FRAME_MORE && len < input.len;) {
        len = KW_MIN(len + step, input.len);
        char *copy = exact_copy((struct kw_str){input.ptr, len});
        struct kw_frame frame;
        status = kw_frame_next(&framer, &arguments, (struct kw_str){copy, len}, false, &frame);
        if (status == KW_FRAME_CALL)
            assert(expected == status && frame.size == whole->size &&
                   kw_str_equal(frame.call.raw, whole->call.raw));
        else if (status == KW_FRAME_MORE && *copy == '*')
            examine_unfinished(&arguments, (struct kw_str){copy, len});
        free(copy);
    }
    /* In pieces, a value's bad ending is only noticed once the whole command is there. */
    assert(status == expected || (status == KW_FRAME_MORE && expected == KW_FRAME_ERROR));
    kw_arguments_free(&arguments);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct kw_arguments arguments = {0};
    for (struct kw_str rest = fuzz_input(data, size); rest.len;) {
        struct kw_framer framer = {0};
        struct kw_frame frame;
        enum kw_frame_status status = kw_frame_next(&framer, &arguments, rest, false, &frame);
        check_in_pieces(rest, 1 + size % 7 + size / 64, status, &frame);
        if (status == KW_FRAME_MORE || status == KW_FRAME_ERROR)
            break;
        if (status == KW_FRAME_CALL)
            examine(&frame.call);
        rest = (struct kw_str){rest.ptr + frame.size, rest.len - frame.size};
    }
    kw_arguments_free(&arguments);
    return 0;
}
