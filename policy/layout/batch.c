#include "policy/layout/batch.h"

#include "policy/layout/names.h"
#include "policy/layout/scripts.h"
#include "protocol/hash.h"

#include <stdio.h>

#define RUN_ROOM "00000000"

enum {
    MOST_AT_ONCE = 8192, /* elements of a whole read: some milliseconds */
    DEFAULT_SCAN_COUNT = 10
};

struct kw_str kw_batch_key(const struct kw_batch_text *batch, uint32_t index)
{
    if (batch->keys.failed)
        return KW_STR("");
    return (struct kw_str){batch->keys.data + batch->key_at[index].offset,
                           batch->key_at[index].len};
}

static uint32_t key_index(struct kw_batch_text *batch, struct kw_str key)
{
    uint32_t hash = (uint32_t)kw_hash(key);
    for (uint32_t index = batch->key_count; index--;)
        if (batch->key_hashes[index] == hash && kw_str_equal(kw_batch_key(batch, index), key))
            return index;
    batch->key_hashes[batch->key_count] = hash;
    size_t start = batch->keys.tail;
    kw_script_add_key(&batch->keys, key);
    const char *header_end = batch->keys.failed ? NULL : strchr(batch->keys.data + start, '\n');
    batch->key_at[batch->key_count].offset = header_end ? header_end + 1 - batch->keys.data : 0;
    batch->key_at[batch->key_count].len = key.len;
    return batch->key_count++;
}

/* The position of the last valid COUNT's value, or 0. The script checks the other options. */
static uint32_t scan_count_at(const struct kw_call *call, int64_t *count)
{
    uint32_t found = 0;
    for (uint32_t at = 3; at + 1 < call->argc;
         at += kw_str_is(call->argv[at], "novalues") ? 1 : 2) {
        int64_t value;
        if (kw_str_is(call->argv[at], "count") && kw_str_to_int(call->argv[at + 1], &value) &&
            value > 0) {
            found = at + 1;
            *count = value;
        }
    }
    return found;
}

static uint32_t width_of(const struct kw_batch_item *item)
{
    uint32_t after_key = item->call->argc - 1 - (uint32_t)item->call->command->first_key;
    int64_t count;
    switch (item->variant->syntax) {
    case KW_VARIANT_ELEMENTS:
        return 2 * after_key;
    case KW_VARIANT_PAIRS:
        return after_key / 2 * 3;
    case KW_VARIANT_FIELDS:
        return 2 * (after_key - 2);
    case KW_VARIANT_WHOLE:
        return 1;
    case KW_VARIANT_SCAN:
        return after_key + 1 - (scan_count_at(item->call, &count) ? 2 : 0);
    case KW_VARIANT_MOVE:
        return 3;
    default:
        return after_key;
    }
}

/* A run's number is written when it ends, in the room that was left for it. */
static void end_run(struct kw_batch_text *batch)
{
    if (!batch->run.command || batch->arguments.failed)
        return;
    char *digits = batch->arguments.data + batch->run.number_at;
    uint32_t rest = batch->run.repeats * 1000 + batch->run.key + 1;
    for (uint32_t at = sizeof RUN_ROOM - 1; at--; rest /= 10)
        digits[at] = (char)('0' + rest % 10);
}

static void write_heading(struct kw_batch_text *batch, const struct kw_run *run)
{
    char heading[128];
    snprintf(heading, sizeof heading, "%s %s %s %c %u", run->variant->name, run->command->name,
             kw_key_type_name(run->command->type), run->variant->effect, run->width);
    kw_write_word(&batch->arguments, heading);
    batch->argument_count++;
}

static void join_run(struct kw_batch_text *batch, struct kw_run run)
{
    struct kw_run *last = &batch->run;
    bool alike =
        last->command == run.command && last->variant == run.variant && last->width == run.width;
    if (!alike || last->key != run.key) {
        end_run(batch);
        if (!alike)
            write_heading(batch, &run);
        kw_write_word(&batch->arguments, RUN_ROOM);
        batch->argument_count++;
        *last = run;
        last->number_at = batch->arguments.tail - strlen(RUN_ROOM "\r\n");
    }
    last->repeats++;
    batch->argument_count += run.width;
}

static void write_elements(struct kw_buf *out, const struct kw_call *call, uint32_t first,
                           uint32_t step)
{
    for (uint32_t at = first; at < call->argc; at += step) {
        kw_write_bulk_int(out, kw_element_crc(call->argv[at]));
        for (uint32_t part = 0; part < step; part++)
            kw_write_bulk(out, call->argv[at + part]);
    }
}

static void write_scan(struct kw_buf *out, const struct kw_call *call)
{
    uint64_t cursor;
    int64_t count = DEFAULT_SCAN_COUNT;
    uint32_t count_at = scan_count_at(call, &count);
    bool ours = kw_cursor_parse(call->argv[2], &cursor) && cursor < UINT64_C(1) << 53;
    kw_write_bulk_int(out, ours ? (int64_t)cursor : 0);
    kw_write_bulk_int(out, KW_MIN(count, INT32_MAX));
    for (uint32_t at = 3; at < call->argc; at++)
        if (at != count_at && at + 1 != count_at)
            kw_write_bulk(out, call->argv[at]);
}

static void write_arguments(struct kw_batch_text *batch, const struct kw_batch_item *item)
{
    struct kw_buf *out = &batch->arguments;
    const struct kw_call *call = item->call;
    switch (item->variant->syntax) {
    case KW_VARIANT_ELEMENTS:
        return write_elements(out, call, 2, 1);
    case KW_VARIANT_PAIRS:
        return write_elements(out, call, 2, 2);
    case KW_VARIANT_FIELDS:
        return write_elements(out, call, 4, 1);
    case KW_VARIANT_WHOLE:
        return kw_write_bulk_int(out, item->at_once ? 0 : MOST_AT_ONCE);
    case KW_VARIANT_SCAN:
        return write_scan(out, call);
    case KW_VARIANT_MOVE:
        kw_write_bulk_int(out, key_index(batch, call->argv[2]) + 1);
        return write_elements(out, call, 3, 1);
    default:
        for (uint32_t at = (uint32_t)call->command->first_key + 1; at < call->argc; at++)
            kw_write_bulk(out, call->argv[at]);
    }
}

uint32_t kw_batch_add(struct kw_batch_text *batch, const struct kw_batch_item *item)
{
    const struct kw_variant *variant = item->variant;
    struct kw_run run = {
        .command = item->call->command,
        .key = key_index(batch, kw_variant_key(item->call)),
        .variant = variant,
        .width = width_of(item),
    };
    join_run(batch, run);
    write_arguments(batch, item);
    batch->writes |= variant->effect != 'r';
    batch->rare |= variant->rare;
    return run.key;
}

void kw_batch_write(struct kw_batch_text *batch, bool by_sha1, struct kw_buf *out)
{
    static const char *const commands[2][2] = {{"EVAL_RO", "EVAL"}, {"EVALSHA_RO", "EVALSHA"}};
    const struct kw_script *script = batch->rare ? &kw_script_any_form : &kw_script_elements;
    end_run(batch);
    kw_write_array(out, 3 + 2 * batch->key_count + batch->argument_count);
    kw_write_word(out, commands[by_sha1][batch->writes]);
    kw_write_bulk(out, by_sha1 ? kw_str_of(script->sha1) : script->body);
    kw_write_bulk_int(out, 2 * batch->key_count);
    kw_buf_add(out, kw_buf_str(&batch->keys));
    kw_buf_add(out, kw_buf_str(&batch->arguments));
    out->failed |= batch->keys.failed || batch->arguments.failed;
}

bool kw_batch_next_note(struct kw_str *notes, struct kw_marker *marker)
{
    struct kw_value note = kw_value_next(notes);
    enum kw_marker_status status =
        note.type == ':'
            ? kw_marker_at_rest((uint64_t)note.number, kw_value_next(notes).text, marker)
            : kw_marker_parse(note, marker);
    if (status != KW_MARKER_OK)
        marker->type = kw_key_type_named(note.text);
    return status == KW_MARKER_OK;
}

void kw_batch_clear(struct kw_batch_text *batch)
{
    kw_buf_clear(&batch->keys);
    kw_buf_clear(&batch->arguments);
    batch->key_count = batch->argument_count = 0;
    batch->writes = batch->rare = false;
    batch->run = (struct kw_run){0};
}

void kw_batch_free(struct kw_batch_text *batch)
{
    kw_buf_free(&batch->keys);
    kw_buf_free(&batch->arguments);
}
