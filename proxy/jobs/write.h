/* Helps a job write its commands and script calls, and name the hidden keys that they use. */
#pragma once

#include "policy/layout/scripts.h"
#include "proxy/jobs/job.h"

/* A number as an argument, which lasts until the end of the block. */
#define KW_NUMBER(number) kw_number_text((char[24]){0}, (int64_t)(number))
struct kw_str kw_number_text(char digits[static 24], int64_t number);

/* Write a whole script call whose only key is the first string, or that key and its stem. */
#define KW_WRITE_SCRIPT(out, script, ...) kw_write_script(out, script, false, KW_STRS(__VA_ARGS__))
#define KW_WRITE_STEM_SCRIPT(out, script, ...) \
    kw_write_script(out, script, true, KW_STRS(__VA_ARGS__))
void kw_write_script(struct kw_buf *out, const struct kw_script *script, bool with_stem,
                     const struct kw_str *argv, size_t argc);

/* Starts the job's request with a script whose first two keys are the job's key and the stem that
 * the names of its hidden keys start with. */
struct kw_buf *kw_job_script(struct kw_job *job, const struct kw_script *script, size_t more_keys,
                             size_t arguments);

/* A new name under which to build the key's next value. Give it KW_TEMP_KEY_TTL milliseconds, so
 * that Redis deletes it if the proxy dies. */
void kw_temp_key_name(struct kw_buf *name, const struct kw_job *job, struct kw_str key);
#define KW_TEMP_KEY_TTL KW_STR("3600000")
