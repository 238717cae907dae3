/* Everything that a policy file and the command line set. Sizes are in bytes, durations in
 * milliseconds, and an absent string is NULL. */
#pragma once

#include "conf/inputs.h"
#include "policy/rules/arena.h"
#include "policy/rules/policy.h"

struct kw_address {
    char *host; /* an IPv6 address has no brackets */
    int port;
    char *path; /* set, instead of the other two, for a unix socket */
};

struct kw_addresses {
    struct kw_address *items;
    size_t count;
};

struct kw_url {
    struct kw_addresses addresses; /* of the Sentinels, if sentinel_name is set */
    bool tls;
    char *sentinel_name;
    char *user;
    char *password;
};

enum kw_log_level {
    KW_LOG_DEBUG,
    KW_LOG_INFO,
    KW_LOG_WARNING,
    KW_LOG_ERROR
};
enum kw_log_format {
    KW_LOG_TEXT,
    KW_LOG_JSON
};
enum kw_backend_loss {
    KW_LOSS_CLOSE,
    KW_LOSS_ERROR
};

struct kw_proxy_config {
    struct kw_addresses listen, tls_listen, metrics;
    unsigned threads;  /* from 1 to 64 */
    bool threads_auto; /* one for each core, as opposed to a number that was given */
    bool observe;
    bool protected_mode;
    uint64_t max_clients;
    uint64_t client_input_limit, client_output_limit, subscriber_output_limit;
    uint64_t shutdown_timeout;
    char *tls_cert, *tls_key, *tls_client_ca;
    enum kw_log_level log_level;
    enum kw_log_format log_format;
    uint64_t hot_cache_size;
    uint64_t scan_every, purge_every; /* or KW_UNLIMITED */
    uint64_t schedule_offset;
    char *webhook;
};

struct kw_backend_config {
    struct kw_url url;
    char *user, *password; /* as written; url.user and url.password are the ones in effect */
    char *sentinel_user, *sentinel_password;
    enum kw_backend_loss on_backend_loss;
    uint64_t timeout; /* 0 is off */
    uint64_t connect_timeout;
    char *tls_ca, *tls_cert, *tls_key, *tls_server_name;
    bool tls_verify;
};

/* A command-line flag that sets an option of [proxy] or [backend]. */
struct kw_flag {
    const char *option, *value;
};

/* What it points to must outlive every config loaded from it. */
struct kw_source {
    const char *path; /* or NULL */
    const struct kw_flag *flags;
    size_t flag_count;
    bool offline; /* only checking: environment variables may be unset */
};

/* Immutable, and shared between threads. */
struct kw_config {
    const struct kw_policy *policy;
    struct kw_proxy_config proxy;
    struct kw_backend_config backend;

    struct kw_source source;
    struct kw_inputs inputs;
    struct kw_buf warnings; /* a line each */

    /* For conf/ alone. */
    _Atomic size_t references;
    struct kw_arena arena;
    struct kw_policy_draft draft;
    struct kw_config *lenders[2]; /* of the memory that a derived config points to */
};

struct kw_config *kw_config_ref(struct kw_config *config);

/* Takes NULL too. */
void kw_config_unref(struct kw_config *config);

/* Each of these two returns NULL after adding a `file:line: cause` line for each mistake to
 * `problems`. Only one thread may load at a time. A reload gives an empty `reloaded`, which lists
 * the files even after a failure; files that changed while they were read are then refused too. */
struct kw_config *kw_config_load(const struct kw_source *source, struct kw_inputs *reloaded,
                                 struct kw_buf *problems);

/* Loads the text of a policy file. */
struct kw_config *kw_config_parse(const char *text, struct kw_buf *problems);

/* The config to run with: `loaded`, with the options that need a restart as in `started`, and a
 * copy of the overrides. Returns NULL if memory ran out. */
struct kw_config *kw_config_derive(struct kw_config *loaded, struct kw_config *started,
                                   const struct kw_override *overrides, uint32_t count);

/* Adds the names of the options that need a restart and differ, separated by commas. */
void kw_config_name_restarts(const struct kw_config *loaded, const struct kw_config *started,
                             struct kw_buf *names);
