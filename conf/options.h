/* The option table, which the loader, `check`, overrides and the manual's test all walk. */
#pragma once

#include "conf/config.h"
#include "conf/quantity.h"

/* [defaults] takes the options of a rule, except those that select. */
enum kw_heading {
    KW_UNDER_PROXY,
    KW_UNDER_BACKEND,
    KW_UNDER_RULE
};

enum kw_option_flag {
    KW_OPTION_RESTART = 1 << 0,   /* a reload keeps the running value */
    KW_OPTION_SELECTS = 1 << 1,   /* chooses the commands that a rule applies to */
    KW_OPTION_OFF = 1 << 2,       /* may be `off`, which is 0 if that is in range, else unlimited */
    KW_OPTION_FILE_ONLY = 1 << 3, /* it deletes data with the proxy's rights: no override sets it */
};

/* Where a comment may start in a value without quotes. */
enum kw_notation {
    KW_WRITTEN_AS_NUMBER, /* anywhere */
    KW_WRITTEN_AS_NAME,   /* after a space, but "a #b" is refused as ambiguous */
    KW_WRITTEN_AS_PROSE,  /* after a space, but "a #b" is all text */
    KW_WRITTEN_AS_SECRET, /* after a space, but "a #b" and "a ;b" are refused */
};

struct kw_option;

struct kw_parse {
    const struct kw_option *option;
    struct kw_arena *arena;
    const char *folder; /* of the file: empty, or ending in a slash */
    struct kw_buf *why; /* takes the reason for a refusal */
    bool built_in;      /* the value is the table's default */
};

struct kw_type {
    size_t size;
    enum kw_notation notation;
    bool (*parse)(const struct kw_parse *parse, struct kw_str text, void *field);
    /* Prints the value, or one item of a list. */
    void (*print)(const struct kw_option *option, const void *field, struct kw_buf *out);
    size_t
        item_size; /* 0 unless the option may repeat; then it is a struct of `items` and `count` */
    const struct kw_measure *measure;
    const char *const *words; /* of an enum, in order, ending with NULL */
};

struct kw_option {
    enum kw_heading section;
    const char *name;
    size_t offset; /* in struct kw_rule for a rule's option, otherwise in struct kw_config */
    const struct kw_type *type;
    const char *fallback; /* the built-in default, parsed like any value; or NULL */
    uint64_t least, most; /* of a number; a `most` of 0 is no bound */
    unsigned flags;
};

enum {
    KW_MOST_OPTIONS = 128
};

/* Ends with a NULL name. */
extern const struct kw_option kw_options[];

extern const char *const kw_headings[];

#define KW_EACH_OPTION(option) \
    for (const struct kw_option *option = kw_options; (option)->name; (option)++)

/* Finds an option in any letter case. Returns NULL after adding the reason and the nearest valid
 * name to `why`. */
const struct kw_option *kw_option_find(enum kw_heading section, struct kw_str name,
                                       struct kw_buf *why);

/* `owner` is the rule or the config. On a refusal, the reason names the option. */
KW_MUST_CHECK bool kw_option_set(const struct kw_parse *parse, struct kw_str text, void *owner);

/* Prints a list's item, or the value at item 0. Returns false if there is no such thing. The text
 * is safe on a terminal, and shows no secret. */
bool kw_option_print(const struct kw_option *option, const void *owner, size_t item,
                     struct kw_buf *out);

/* Secrets, and the login in a URL, are not compared. */
bool kw_option_same(const struct kw_option *option, const void *owner, const void *other);
void kw_option_copy(const struct kw_option *option, void *to, const void *from);

/* The kinds of value that options take. */
extern const struct kw_type kw_type_size, kw_type_count, kw_type_duration, kw_type_rate,
    kw_type_small_count, kw_type_share, kw_type_threads, kw_type_buckets;
extern const struct kw_type kw_type_size_limit, kw_type_count_limit, kw_type_rate_limit;
extern const struct kw_type kw_type_switch, kw_type_log_level, kw_type_log_format, kw_type_loss,
    kw_type_hot_action, kw_type_pace, kw_type_mode, kw_type_on_refusal, kw_type_time_unit;
extern const struct kw_type kw_type_name, kw_type_prose, kw_type_secret, kw_type_path, kw_type_url;
extern const struct kw_type kw_type_list_end, kw_type_score, kw_type_webhook;
extern const struct kw_type kw_type_listeners, kw_type_names, kw_type_patterns, kw_type_dbs;

/* The loader acts on this one; it has no field. */
extern const struct kw_type kw_type_include;

/* Reads OPTION=VALUE into all of *override but its pattern and expiry. Returns false after adding
 * the reason to `why`. */
KW_MUST_CHECK bool kw_override_parse(struct kw_arena *arena, struct kw_str text,
                                     struct kw_override *override, struct kw_buf *why);

/* How long an override may last, in milliseconds. */
KW_MUST_CHECK bool kw_override_parse_span(struct kw_str text, uint64_t *span, struct kw_buf *why);
