/* Reads the options of the KEYWEIR commands that start big-key jobs. */
#include "conf/text.h"
#include "proxy/features/bigkeys/jobs.h"

static bool takes_value(const struct kw_keyword *keyword)
{
    return keyword->text || keyword->measure;
}

static bool read_value(struct kw_admin_request *request, const struct kw_keyword *keyword,
                       struct kw_str value)
{
    KW_SCOPED_BUF(why);
    if (keyword->given)
        *keyword->given = true;
    if (keyword->text)
        *keyword->text = value;
    if (!keyword->measure ||
        kw_quantity_parse(keyword->measure, value, 0, INT64_MAX, keyword->number, &why))
        return true;
    kw_write_error(&request->reply, "ERR invalid %s: %s", keyword->name, kw_text_of(&why));
    return false;
}

static bool refuse_word(struct kw_admin_request *request, const struct kw_keyword *keywords)
{
    KW_SCOPED_BUF(names);
    for (; keywords->name; keywords++)
        kw_buf_printf(&names, "%s%s, ", keywords->name, takes_value(keywords) ? " value" : "");
    kw_write_error(&request->reply, "ERR syntax error; the options are %sPACE adaptive|gentle",
                   kw_text_of(&names));
    return false;
}

struct kw_job *kw_keywords_read(struct kw_admin_request *request, uint32_t first,
                                const struct kw_keyword *keywords, struct kw_job *job)
{
    bool valid = true;
    for (uint32_t at = first; valid && at < request->argc; at++) {
        struct kw_str word = request->argv[at];
        bool last = at + 1 == request->argc;
        const struct kw_keyword *keyword = keywords;
        while (keyword->name && !kw_str_is(word, keyword->name))
            keyword++;
        if (keyword->name && !(takes_value(keyword) && last))
            valid = read_value(request, keyword, request->argv[at += takes_value(keyword)]);
        else if (!kw_str_is(word, "pace") || last || !kw_pace_read(request->argv[++at], &job->pace))
            valid = refuse_word(request, keywords);
    }
    if (!valid)
        kw_job_free(job);
    return valid ? job : NULL;
}

void *kw_job_on_key(const struct kw_job_order *order, const struct kw_job_kind *kind)
{
    struct kw_str key = order->request->argv[0];
    if (kw_name_is_hidden(key)) {
        kw_write_error(&order->request->reply, "ERR that name is one of keyweir's own");
        return NULL;
    }
    struct kw_job *job = kw_job_new(order->control, kind, order->db, key);
    if (job) {
        job->pace = kw_order_rule(order)->pace;
        job->pipe.exists = true;
    }
    return job;
}
