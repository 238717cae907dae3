#include "proxy/features/storage/compress/catalog.h"

#define PREFIX "keyweir_z1_"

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
    /* A server without functions, or a login without them, has made no library. */
    if (kw_reply_is_error(reply) && !kw_reply_has_code(reply, "NOPERM") &&
        !kw_reply_has_code(reply, "ERR"))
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
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("FUNCTION"), KW_STR("LIST"), KW_STR("LIBRARYNAME"),
                     KW_STR(PREFIX "*"));
    send_to_node(job, 1, delete_listed);
}

void kw_catalog_remove(struct kw_job *parent)
{
    static const struct kw_job_kind kind = {"clear-catalog", sizeof(struct removal),
                                            .start = clear_next_node};
    kw_job_spawn(kw_job_new(parent->worker, &kind, 0, KW_STR("")), parent);
}
