#include "proxy/cure/compress/catalog.h"

#include "conf/text.h"
#include "proxy/cure/compress/coverage.h"
#include "proxy/cure/state.h"

#include <stdatomic.h>

#define PREFIX "keyweir_z1_"

/* A name cannot hold the mark, which keeps a command out of clients' MONITOR, but a class can. */
#define EVERY_NAME KW_STR("keyweir_z1[_" KW_HIDDEN_MARK "]*")

enum {
    FUNCTIONS_SINCE = 70000,
    ASK_AGAIN_MS = 60000, /* after a refusal */
    ADD_AGAIN_MS = 2000
};

static atomic_bool incomplete;

bool kw_catalog_is_incomplete(void)
{
    return incomplete;
}

void kw_catalog_write_question(struct kw_buf *out)
{
    KW_WRITE_COMMAND(out, KW_STR("FUNCTION"), KW_STR("LIST"), KW_STR("LIBRARYNAME"), EVERY_NAME);
}

static void add_name(struct kw_buf *name, struct kw_str glob)
{
    kw_buf_add(name, KW_STR(PREFIX));
    for (size_t at = 0; at < glob.len; at++)
        kw_buf_printf(name, "%02x", (unsigned char)glob.ptr[at]);
}

static bool read_name(struct kw_buf *glob, struct kw_str name)
{
    if (!kw_str_starts(name, KW_STR(PREFIX)))
        return false;
    struct kw_str digits = kw_str_skip(name, strlen(PREFIX));
    for (; digits.len >= 2; digits = kw_str_skip(digits, 2)) {
        int byte = kw_text_hex(digits);
        if (byte < 0)
            return false;
        kw_buf_printf(glob, "%c", byte);
    }
    return !digits.len;
}

void kw_catalog_read(struct kw_buf *globs, struct kw_str answer)
{
    for (struct kw_str libraries = kw_value_of(answer).items; libraries.len;) {
        KW_SCOPED_BUF(glob);
        if (read_name(&glob, kw_value_field(kw_value_next(&libraries), "library_name").text))
            kw_write_bulk(globs, kw_buf_str(&glob));
        globs->failed |= glob.failed;
    }
}

struct errand {
    struct kw_waiter waiter;
    struct kw_lease *lease;
};

static void send_errand(struct kw_lease *lease, struct kw_lane *lane, const struct kw_buf *command,
                        void (*done)(struct kw_waiter *, struct kw_str))
{
    struct errand *errand = malloc(sizeof *errand);
    if (!errand)
        return;
    *errand = (struct errand){{done}, lease};
    kw_split_send(lane, KW_REGISTRY, command, &errand->waiter);
}

static struct kw_lease *end_errand(struct kw_waiter *waiter)
{
    struct errand *errand = KW_CONTAINER(waiter, struct errand, waiter);
    struct kw_lease *lease = errand->lease;
    free(errand);
    return lease;
}

static bool is_refusal(struct kw_str reply)
{
    bool refusal = kw_reply_has_code(reply, "NOPERM") || kw_reply_has_code(reply, "ERR");
    if (refusal)
        incomplete = true;
    return refusal;
}

static void take_answer(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_lease *lease = end_errand(waiter);
    struct kw_worker *worker = lease->split->worker;
    if (worker->stopping)
        return;
    if (is_refusal(reply))
        worker->cure->ask_catalog_ms = kw_now_ms(worker) + ASK_AGAIN_MS;
    KW_SCOPED_BUF(globs);
    kw_catalog_read(&globs, reply);
    if (!kw_reply_is_error(reply) && !globs.failed)
        kw_coverage_take_catalog(lease, kw_buf_str(&globs));
}

bool kw_catalog_is_read(const struct kw_worker *worker)
{
    bool too_old = worker->backend.version && worker->backend.version < FUNCTIONS_SINCE;
    return !too_old && kw_now_ms(worker) >= worker->cure->ask_catalog_ms;
}

void kw_catalog_ask(struct kw_lease *lease)
{
    if (!kw_catalog_is_read(lease->split->worker))
        return;
    KW_SCOPED_BUF(command);
    kw_catalog_write_question(&command);
    send_errand(lease, lease->lane, &command, take_answer);
}

static void take_added(struct kw_waiter *waiter, struct kw_str reply)
{
    struct kw_worker *worker = end_errand(waiter)->split->worker;
    if (kw_reply_is_error(reply) && !worker->stopping)
        worker->cure->add_to_catalog_ms =
            kw_now_ms(worker) + (is_refusal(reply) ? ASK_AGAIN_MS : ADD_AGAIN_MS);
}

void kw_catalog_add(struct kw_lease *lease, struct kw_str glob)
{
    struct kw_worker *worker = lease->split->worker;
    if (kw_now_ms(worker) < worker->cure->add_to_catalog_ms)
        return;
    KW_SCOPED_BUF(name);
    KW_SCOPED_BUF(code);
    KW_SCOPED_BUF(command);
    add_name(&name, glob);
    int len = (int)kw_buf_len(&name);
    const char *text = kw_buf_str(&name).ptr;
    kw_buf_printf(&code,
                  "#!lua name=%.*s\n--" KW_HIDDEN_MARK " keyweir merge --all removes this\n"
                  "redis.register_function('%.*s', function() end)",
                  len, text, len, text);
    KW_WRITE_COMMAND(&command, KW_STR("FUNCTION"), KW_STR("LOAD"), KW_STR("REPLACE"),
                     kw_buf_str(&code));
    command.failed |= name.failed || code.failed;
    send_errand(lease, kw_lane_of_proxy(worker, lease->db, 2), &command, take_added);
}

/* On a Cluster, any node may once have had the registry's slot. */
struct removal {
    struct kw_job job;
    struct kw_node *node;
};

static void send_to_node(struct kw_job *job, uint32_t commands, kw_job_step *next)
{
    kw_job_send_to_node(job, ((struct removal *)job)->node, commands,
                        KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, next);
}

static void clear_next_node(struct kw_job *job, struct kw_str reply);

static void take_deleted(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !kw_str_contains(reply, KW_STR("not found")))
        return kw_job_fail_with(job, reply);
    clear_next_node(job, reply);
}

static void delete_listed(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !is_refusal(reply))
        return kw_job_fail_with(job, reply);
    struct kw_buf *out = kw_job_request(job);
    uint32_t count = 0;
    for (struct kw_str libraries = kw_value_of(reply).items; libraries.len;) {
        struct kw_str name = kw_value_field(kw_value_next(&libraries), "library_name").text;
        if (kw_str_starts(name, KW_STR(PREFIX)) && ++count)
            KW_WRITE_COMMAND(out, KW_STR("FUNCTION"), KW_STR("DELETE"), name);
    }
    if (count)
        send_to_node(job, count, take_deleted);
    else
        clear_next_node(job, reply);
}

static void clear_next_node(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct removal *removal = (struct removal *)job;
    if (!(removal->node = kw_backend_next_primary(job->worker, removal->node)))
        return kw_job_end(job, KW_JOB_DONE, "done");
    kw_catalog_write_question(kw_job_request(job));
    send_to_node(job, 1, delete_listed);
}

struct kw_job *kw_catalog_removal_new(struct kw_worker *control)
{
    static const struct kw_job_kind kind = {"clear-catalog", sizeof(struct removal),
                                            .start = clear_next_node};
    return kw_job_new(control, &kind, 0, KW_STR(""));
}
