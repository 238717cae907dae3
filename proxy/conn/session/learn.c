/* Commands that the table lacks, from modules and newer servers, as COMMAND INFO describes them. */
#include "protocol/write.h"
#include "proxy/conn/session/session.h"

#include <ctype.h>

enum {
    LONGEST_NAME = 96,
    MOST_ENTRIES = 4096,
    UNKNOWN_FOR_MS = 1000 /* a module may be loaded at any time */
};

struct kw_learned {
    struct kw_command command; /* clients point at it, so an entry that was known stays */
    struct kw_waiter waiter;
    struct kw_worker *worker;
    struct kw_parked parked;
    bool asking, is_container;
    uint64_t answered_ms;
    UT_hash_handle hh;
    char name[LONGEST_NAME + 1];
};

static uint32_t flags_of(struct kw_str words)
{
    uint32_t flags = 0;
    for (struct kw_value word; (word = kw_value_next(&words)).type;) {
        flags |= kw_str_is(word.text, "write") ? KW_WRITES : 0;
        flags |= kw_str_is(word.text, "readonly") ? KW_READS : 0;
        flags |= kw_str_is(word.text, "blocking") ? KW_MAY_BLOCK : 0;
    }
    return flags;
}

static void on_described(struct kw_waiter *waiter, struct kw_str reply)
{
    enum {
        NAME,
        ARITY,
        FLAGS,
        FIRST_KEY,
        LAST_KEY,
        KEY_STEP,
        SUBCOMMANDS = 9,
        FIELDS
    };
    struct kw_learned *entry = KW_CONTAINER(waiter, struct kw_learned, waiter);
    struct kw_str items = kw_value_of(kw_value_of(reply).items).items;
    struct kw_value fields[FIELDS];
    for (int i = 0; i < FIELDS; i++)
        fields[i] = kw_value_next(&items);
    uint32_t flags = flags_of(fields[FLAGS].items);
    entry->is_container = fields[SUBCOMMANDS].number > 0;
    if ((flags || fields[FIRST_KEY].number > 0) && !entry->is_container)
        entry->command =
            (struct kw_command){.name = entry->name,
                                .id = KW_CMD_LEARNED,
                                .flags = flags | KW_UNTRUSTED | (flags & KW_READS ? 0 : KW_WRITES),
                                .arity = (int16_t)fields[ARITY].number,
                                .first_key = (int16_t)fields[FIRST_KEY].number,
                                .last_key = (int16_t)fields[LAST_KEY].number,
                                .key_step = (int16_t)fields[KEY_STEP].number};
    entry->asking = false;
    entry->answered_ms = kw_now_ms(entry->worker);
    kw_parked_release(&entry->parked);
}

static bool has_lapsed(const struct kw_learned *entry)
{
    return entry->command.id == KW_CMD_UNKNOWN && !entry->asking && !entry->is_container &&
           kw_now_ms(entry->worker) - entry->answered_ms >= UNKNOWN_FOR_MS;
}

void kw_learned_sweep(struct kw_worker *worker, bool all)
{
    struct kw_learned *entry, *next;
    HASH_ITER (hh, worker->learned, entry, next) {
        if (all || has_lapsed(entry)) {
            // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow uthash's links
            HASH_DELETE(hh, worker->learned, entry);
            free(entry);
        }
    }
}

static struct kw_learned *add_entry(struct kw_worker *worker, struct kw_str name)
{
    if (HASH_COUNT(worker->learned) == MOST_ENTRIES)
        kw_learned_sweep(worker, false);
    struct kw_learned *entry =
        HASH_COUNT(worker->learned) < MOST_ENTRIES ? calloc(1, sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    entry->waiter.done = on_described;
    entry->worker = worker;
    memcpy(entry->name, name.ptr, name.len);
    HASH_ADD(hh, worker->learned, name, name.len, entry);
    if (entry->hh.tbl)
        return entry;
    free(entry);
    return NULL;
}

/* The entry for the first `words` arguments, being asked about if it is new or has lapsed. */
static struct kw_learned *look_up(struct kw_client *client, const struct kw_call *call,
                                  uint32_t words)
{
    char text[LONGEST_NAME + 1];
    struct kw_str name = {text, 0};
    for (uint32_t i = 0; i < words; i++) {
        if (call->argv[i].len >= LONGEST_NAME - name.len)
            return NULL;
        if (i)
            text[name.len++] = '|';
        for (size_t at = 0; at < call->argv[i].len; at++)
            text[name.len++] = (char)tolower((unsigned char)call->argv[i].ptr[at]);
    }
    struct kw_learned *entry;
    HASH_FIND(hh, client->worker->learned, name.ptr, name.len, entry);
    if (entry ? !has_lapsed(entry) : !(entry = add_entry(client->worker, name)))
        return entry;
    KW_SCOPED_BUF(question);
    KW_WRITE_COMMAND(&question, KW_STR("commanD"), KW_STR("INFO"), name);
    entry->asking = true;
    kw_route_as(question.failed ? NULL : kw_pool_for_chores(client->pool->login),
                &(struct kw_backend_request){kw_buf_str(&question), .slot = KW_NO_SLOT},
                &entry->waiter);
    return entry;
}

bool kw_learn(struct kw_client *client, struct kw_call *call)
{
    struct kw_learned *entry = look_up(client, call, 1);
    if (entry && entry->is_container && call->argc > 1)
        entry = look_up(client, call, 2);
    if (entry && entry->asking) {
        kw_client_park(client, &entry->parked);
        return false;
    }
    if (entry && entry->command.id == KW_CMD_LEARNED)
        call->command = &entry->command;
    return true;
}
