/* A blocking connection from a subcommand to a running proxy. It connects and logs in on first
 * use, and again on the first use after a failure. Each failure is reported on standard error. */
#pragma once

#include "cli/output.h"
#include "cli/subcommand.h"

struct kw_remote {
    const char *name; /* the address, for messages */
    struct kw_url url;
    uint64_t db;
    const struct kw_cli *cli;

    redisContext *context; /* NULL unless connected */
    struct bio_st *stream;
    struct kw_buf unsent;
};

/* Another connection to the same proxy, not yet open. Close it when done. */
static inline struct kw_remote kw_remote_twin(const struct kw_remote *remote)
{
    return (struct kw_remote){
        .name = remote->name, .url = remote->url, .db = remote->db, .cli = remote->cli};
}

/* Queues a command, which the next read sends. */
void kw_remote_send(struct kw_remote *remote, const struct kw_str *argv, size_t argc);

/* The next reply, which may be an error; NULL if the connection failed. */
redisReply *kw_remote_read(struct kw_remote *remote);

/* Sends and reads. An error reply is reported too, and gives NULL. */
redisReply *kw_remote_call(struct kw_remote *remote, const struct kw_str *argv, size_t argc);

/* KW_SCOPED_REPLY(id) = KW_REMOTE_CALL(proxy, KW_STR("KEYWEIR"), KW_STR("SPLIT"), key); */
#define KW_REMOTE_CALL(remote, ...) kw_remote_call(remote, KW_STRS(__VA_ARGS__))
#define KW_SCOPED_REPLY(name) __attribute__((cleanup(kw_remote_free_reply))) redisReply *name

static inline void kw_remote_free_reply(redisReply **reply)
{
    freeReplyObject(*reply);
}

/* The value after `name` in a flat array of pairs; a nil if there is none. */
const redisReply *kw_remote_field(const redisReply *pairs, const char *name);

/* The bytes of a string, status or error; empty for anything else. */
static inline struct kw_str kw_remote_str(const redisReply *reply)
{
    return reply->str ? (struct kw_str){reply->str, reply->len} : KW_STR("");
}

static inline struct kw_str kw_remote_text(const redisReply *pairs, const char *name)
{
    return kw_remote_str(kw_remote_field(pairs, name));
}

static inline uint64_t kw_remote_count(const redisReply *pairs, const char *name)
{
    return (uint64_t)kw_remote_field(pairs, name)->integer;
}

void kw_remote_close(struct kw_remote *remote);

/* For cli.c: the flags that choose proxies, and their reading into cli->proxies. */
extern const struct kw_cli_flag kw_remote_flags[];
enum kw_exit kw_remotes_prepare(struct kw_cli *cli);
