#include "conf/text.h"
#include "policy/layout/names.h"
#include "proxy/features/bigkeys/jobs.h"
#include "proxy/features/storage/split/jobs/jobs.h"
#include "proxy/features/storage/split/jobs/keeper.h"
#include "proxy/features/storage/split/state.h"

#include <inttypes.h>

enum {
    SECOND_TRY_MS = 3000
};

static bool read_value(struct kw_admin_request *request, const struct kw_keyword *keyword)
{
    KW_SCOPED_BUF(why);
    if (!keyword->measure ||
        kw_quantity_parse(keyword->measure, *keyword->value, keyword->number, &why))
        return true;
    kw_write_error(&request->reply, "ERR invalid %s: %s", keyword->name, kw_text_of(&why));
    return false;
}

static bool refuse_word(struct kw_admin_request *request, const struct kw_keyword *keywords)
{
    KW_SCOPED_BUF(names);
    for (; keywords->name; keywords++)
        kw_buf_printf(&names, "%s%s, ", keywords->name, keywords->takes_value ? " value" : "");
    kw_write_error(&request->reply, "ERR syntax error; the options are %sPACE adaptive|gentle",
                   kw_text_of(&names));
    return false;
}

bool kw_keywords_read(struct kw_admin_request *request, uint32_t first,
                      const struct kw_keyword *keywords, enum kw_pace *pace)
{
    for (uint32_t at = first; at < request->argc; at++) {
        struct kw_str word = request->argv[at];
        bool last = at + 1 == request->argc;
        const struct kw_keyword *keyword = keywords;
        while (keyword->name && !kw_str_is(word, keyword->name))
            keyword++;
        if (keyword->name && !(keyword->takes_value && last)) {
            *keyword->value = request->argv[at += keyword->takes_value];
            if (!read_value(request, keyword))
                return false;
        } else if (kw_str_is(word, "pace") && !last &&
                   (kw_str_is(request->argv[at + 1], "gentle") ||
                    kw_str_is(request->argv[at + 1], "adaptive"))) {
            *pace = kw_str_is(request->argv[++at], "gentle") ? KW_PACE_GENTLE : KW_PACE_ADAPTIVE;
        } else {
            return refuse_word(request, keywords);
        }
    }
    return true;
}

void *kw_job_on_key(struct kw_worker *control, struct kw_admin_request *request, uint32_t db,
                    struct kw_str user, const struct kw_job_kind *kind,
                    const struct kw_keyword *keywords)
{
    struct kw_str key = request->argv[0];
    enum kw_pace pace = kw_policy_match(control->config->policy, key, db, user)->pace;
    if (kw_name_is_hidden(key)) {
        kw_write_error(&request->reply, "ERR that name is one of keyweir's own");
        return NULL;
    }
    struct kw_job *job =
        kw_keywords_read(request, 1, keywords, &pace) ? kw_job_new(control, kind, db, key) : NULL;
    if (job)
        job->pace = pace;
    return job;
}

const char *kw_unit_of(enum kw_key_type type)
{
    return type == KW_TYPE_STRING ? "bytes" : "elements";
}

void kw_job_reclaim(struct kw_job *job, struct kw_value fields, kw_job_step *next)
{
    struct kw_marker marker;
    if (fields.type != '*' || kw_marker_parse(fields, &marker) != KW_MARKER_OK)
        return next(job, KW_STR(""));
    job->phase = "deleting buckets";
    /* The caller may lack the right to them. */
    kw_keeper_tend(job->worker, job->db, job->key, &marker, KW_EVIDENCE_ENDED);
    const struct kw_layout layouts[] = {marker.layout, marker.old};
    for (size_t i = 0; i < KW_COUNT(layouts) && layouts[i].prefix.len; i++) {
        struct kw_job *part =
            kw_reclaim_new(job->worker, job->db, job->key, layouts[i], KW_EVIDENCE_ENDED);
        if (part)
            kw_job_spawn(part, job);
    }
    kw_job_await(job, next);
}

/* A name that cannot be split cannot start another in its slot either. */
static void add_stem(struct kw_buf *name, const struct kw_job *job, struct kw_str key)
{
    if (kw_key_can_split(key, job->worker->backend->clustered))
        return kw_stem_of(name, key);
    kw_buf_add(name, KW_STR(KW_HIDDEN_MARK));
    name->failed |= !kw_name_pin(name, kw_key_slot(key));
}

struct kw_buf *kw_job_script(struct kw_job *job, const struct kw_script *script, size_t more_keys,
                             size_t arguments)
{
    struct kw_buf *out = kw_job_request(job);
    KW_SCOPED_BUF(stem);
    add_stem(&stem, job, job->key);
    kw_script_start(out, script, 2 + more_keys, arguments);
    kw_write_bulk(out, job->key);
    kw_write_bulk(out, kw_buf_str(&stem));
    out->failed |= stem.failed;
    return out;
}

void kw_aside_name(struct kw_buf *name, const struct kw_job *job, struct kw_str key)
{
    add_stem(name, job, key);
    kw_buf_printf(name, "restore:1:%" PRIx64, kw_split_random(job->worker->split));
}
