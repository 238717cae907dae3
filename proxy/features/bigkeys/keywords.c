/* Reads the options of the KEYWEIR commands that start big-key jobs. */
#include "conf/text.h"
#include "policy/layout/names.h"
#include "proxy/features/bigkeys/jobs.h"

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
