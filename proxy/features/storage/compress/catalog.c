/* Earlier releases also listed each pattern in the name of an empty function library. Nothing reads
 * or makes those any more. */
#include "proxy/features/storage/compress/back_out.h"

#define PREFIX "keyweir_z1_"
#define FLAGS (KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS)

static void take_deleted(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_is_error(reply) && !kw_str_contains(reply, KW_STR("not found")))
        return kw_job_fail_with(job, reply);
    kw_job_next_primary(job, reply);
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
        kw_job_send_to_node(job, count, FLAGS, take_deleted);
    else
        kw_job_next_primary(job, reply);
}

static void list_libraries(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("FUNCTION"), KW_STR("LIST"), KW_STR("LIBRARYNAME"),
                     KW_STR(PREFIX "*"));
    kw_job_send_to_node(job, 1, FLAGS, delete_listed);
}

/* On a Cluster, any node may once have had the registry's slot. */
static void start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_for_primaries(job, list_libraries, kw_job_done);
}

void kw_catalog_remove(struct kw_job *parent)
{
    static const struct kw_job_kind kind = {"clear-catalog", sizeof(struct kw_job), .start = start};
    kw_job_spawn(kw_job_new(parent->worker, &kind, 0, KW_STR("")), parent);
}
