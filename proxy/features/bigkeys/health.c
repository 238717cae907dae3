/* What is wrong with each primary and with the proxy's login. */
#include "conf/json.h"
#include "conf/text.h"
#include "protocol/info.h"
#include "proxy/features/bigkeys/scan.h"

#define SAMPLE_KEY "any" KW_HIDDEN_MARK "key"

enum {
    TRIFLING_BYTES = 64 << 20
};

/* Each is a command with its arguments, and the right that it takes. */
static const char *const needs[][2] = {
    {"EVAL return 0", "+eval"},
    {"EVAL_RO return 0", "+eval_ro"},
    {"INFO", "+info"},
    {"TIME", "+time"},
    {"SCAN 0", "+scan"},
    {"MULTI", "+@transaction"},
    {"CLIENT TRACKING on", "+client|tracking"},
    {"CLIENT INFO", "+client|info"},
    {"CONFIG GET lazyfree-lazy-expire", "+config|get"},
    {"ACL DRYRUN default ping", "+acl|dryrun"},
    {"ACL LIST", "+acl|list"},
    {"MEMORY USAGE " SAMPLE_KEY, "+@read"},
    {"TYPE " SAMPLE_KEY, "+@read"},
    {"PTTL " SAMPLE_KEY, "+@read"},
    {"GETRANGE " SAMPLE_KEY " 0 0", "+@read"},
    {"HGETALL " SAMPLE_KEY, "+@read"},
    {"XREVRANGE " SAMPLE_KEY " + -", "+@read"},
    {"XINFO GROUPS " SAMPLE_KEY, "+@read"},
    {"XGROUP CREATE " SAMPLE_KEY " g 0", "+@write"},
    {"HSET " SAMPLE_KEY " f v", "+@write"},
    {"XADD " SAMPLE_KEY " * f v", "+@write"},
    {"RENAME " SAMPLE_KEY " " SAMPLE_KEY, "+@write"},
    {"UNLINK " SAMPLE_KEY, "+@write"},
    {"MEMORY PURGE", "+memory|purge"}, /* last, as only purge-every needs it */
};

static void flag(struct kw_scan *scan, const char *check, struct kw_buf *problem,
                 struct kw_buf *fix)
{
    const struct kw_node *node = scan->survey.node;
    json_array_append_new(scan->health,
                          json_pack("{ss so so so}", "check", check, "node",
                                    node ? kw_json_bytes(kw_str_of(node->name)) : json_null(),
                                    "problem", kw_json_bytes(kw_buf_str(problem)), "fix",
                                    kw_json_bytes(kw_buf_str(fix))));
}

static void check_walk(struct kw_scan *scan)
{
    if (!scan->survey.unsettled)
        return;
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    kw_buf_add(&problem, KW_STR(KW_WALK_UNSETTLED));
    kw_buf_add(&fix, KW_STR("scan again once that has ended"));
    flag(scan, "incomplete", &problem, &fix);
}

static void check_split_keys(struct kw_scan *scan)
{
    struct kw_job *job = &scan->survey.job;
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    kw_buf_add(&fix, KW_STR("keyweir repair KEY brings a key back or accepts its loss; "
                            "keyweir orphans --free deletes every orphaned bucket"));
    for (struct kw_str lines = kw_buf_str(&scan->apart); lines.len; kw_buf_clear(&problem)) {
        kw_buf_add(&problem, kw_str_cut(&lines, '\n'));
        flag(scan, "split-keys", &problem, &fix);
    }
    if (!job->failed_children || scan->survey.unsettled)
        return;
    kw_buf_printf(&problem, "orphans could not be looked for%s", kw_text_of(&job->message));
    kw_buf_clear(&fix);
    kw_buf_add(&fix, KW_STR("run keyweir orphans"));
    flag(scan, "unchecked", &problem, &fix);
}

static void check_fragmentation(struct kw_scan *scan, struct kw_str info)
{
    double ratio = kw_fragmentation_in(info);
    double bytes = (double)kw_info_number(info, "mem_fragmentation_bytes");
    if (ratio <= KW_MOST_FRAGMENTATION)
        return;
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    kw_buf_printf(&problem, "fragmentation is %.2f, above %.1f, and wastes %.0fmb%s", ratio,
                  KW_MOST_FRAGMENTATION, bytes / (1 << 20),
                  bytes < TRIFLING_BYTES ? ", which is too little to matter" : "");
    kw_buf_add(&fix, KW_STR("MEMORY PURGE, which purge-every runs on a schedule; or CONFIG SET "
                            "activedefrag yes"));
    flag(scan, "fragmentation", &problem, &fix);
}

static void check_eviction(struct kw_scan *scan, struct kw_str info)
{
    struct kw_str policy = kw_info_value(info, "maxmemory_policy");
    bool all = kw_str_starts(policy, KW_STR("allkeys"));
    if (!kw_info_number(info, "maxmemory") || !(all || kw_str_starts(policy, KW_STR("volatile"))))
        return;
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    kw_buf_printf(&problem, "the eviction policy %.*s prevents splitting %s", (int)policy.len,
                  policy.ptr, all ? "any key" : "keys that expire");
    kw_buf_printf(&fix, "CONFIG SET maxmemory-policy noeviction%s",
                  all ? ", or a volatile-* policy" : "");
    flag(scan, "eviction", &problem, &fix);
}

static void check_lazy_freeing(struct kw_scan *scan, struct kw_value settings)
{
    static const char *const names[] = {"lazyfree-lazy-expire", "lazyfree-lazy-eviction",
                                        "lazyfree-lazy-server-del", "lazyfree-lazy-user-del"};
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    kw_buf_add(&problem, KW_STR("lazy freeing is off, so a big key stalls Redis when it expires, "
                                "is evicted, overwritten or deleted"));
    for (size_t i = 0; i < KW_COUNT(names); i++)
        if (kw_str_is(kw_value_field(settings, names[i]).text, "no"))
            kw_buf_printf(&fix, "%s %s yes", kw_buf_len(&fix) ? "" : "CONFIG SET", names[i]);
    if (kw_buf_len(&fix))
        flag(scan, "lazyfree", &problem, &fix);
}

static void flag_unchecked(struct kw_scan *scan, const char *what, struct kw_str error,
                           const char *right)
{
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    struct kw_str text = kw_value_of(error).text;
    kw_buf_printf(&problem, "%s could not be checked: %.*s", what, (int)text.len, text.ptr);
    kw_buf_printf(&fix, "scan with a login that has %s", right);
    flag(scan, "unchecked", &problem, &fix);
}

static struct kw_str own_user(const struct kw_job *job)
{
    const char *user = job->worker->config->backend.url.user;
    return kw_str_of(user ? user : "default");
}

static size_t count_needs(const struct kw_job *job)
{
    return KW_COUNT(needs) - (job->worker->config->proxy.purge_every == KW_UNLIMITED);
}

static void take_rights(struct kw_job *job, struct kw_str replies)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    struct kw_str user = own_user(job);
    KW_SCOPED_BUF(lacking);
    if (kw_reply_is_error(replies))
        flag_unchecked(scan, "the rights of the proxy's login", replies, "+acl|dryrun");
    for (size_t i = 0; i < count_needs(job); i++) {
        struct kw_value verdict = kw_value_next(&replies);
        const char *right = kw_str_contains(verdict.text, KW_STR(SAMPLE_KEY)) ? "~*" : needs[i][1];
        KW_SCOPED_BUF(word);
        kw_buf_printf(&word, "%s ", right);
        if (verdict.type == '$' && !kw_str_contains(kw_buf_str(&lacking), kw_buf_str(&word)))
            kw_buf_add(&lacking, kw_buf_str(&word));
    }
    KW_SCOPED_BUF(problem);
    KW_SCOPED_BUF(fix);
    int len = (int)kw_buf_len(&lacking) - 1;
    if (len > 0) {
        kw_buf_printf(&problem,
                      "the proxy's login lacks %.*s, which limits, hot keys, splitting "
                      "and the routine use",
                      len, kw_text_of(&lacking));
        kw_buf_printf(&fix, "ACL SETUSER %s %.*s", user.ptr, len, kw_text_of(&lacking));
        flag(scan, "rights", &problem, &fix);
    }
    kw_scan_conclude(job, replies);
}

static void take_own_ping(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_has_code(reply, "NOAUTH") || kw_reply_has_code(reply, "WRONGPASS")) {
        KW_SCOPED_BUF(problem);
        KW_SCOPED_BUF(fix);
        kw_buf_add(&problem, KW_STR("the proxy has no login that Redis accepts, and so none of "
                                    "the rights for its background work"));
        kw_buf_add(&fix, KW_STR("set user and password in [backend]"));
        flag((struct kw_scan *)job, "rights", &problem, &fix);
        return kw_scan_conclude(job, reply);
    }
    struct kw_buf *out = kw_job_request(job);
    for (size_t i = 0; i < count_needs(job); i++) {
        struct kw_str argv[8] = {KW_STR("ACL"), KW_STR("DRYRUN"), own_user(job)};
        size_t argc = 3;
        for (struct kw_str words = kw_str_of(needs[i][0]); words.len;)
            argv[argc++] = kw_str_cut(&words, ' ');
        kw_write_command(out, argv, argc);
    }
    struct kw_backend_request outbound = {.replies = (uint32_t)count_needs(job),
                                          .slot = KW_NO_SLOT};
    kw_job_send_outbound(job, outbound, KW_JOB_SEES_ERRORS, take_rights);
}

static void take_node(struct kw_job *job, struct kw_str replies)
{
    struct kw_scan *scan = (struct kw_scan *)job;
    struct kw_value info = kw_value_next(&replies), settings = kw_value_next(&replies);
    if (kw_reply_is_error(info.raw))
        flag_unchecked(scan, "memory", info.raw, "+info");
    if (kw_reply_is_error(settings.raw))
        flag_unchecked(scan, "lazy freeing", settings.raw, "+config|get");
    check_fragmentation(scan, info.text);
    check_lazy_freeing(scan, settings);
    check_eviction(scan, info.text);
    kw_scan_check_health(job, replies);
}

void kw_scan_check_health(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_walk *survey = (struct kw_walk *)job;
    struct kw_buf *out = kw_job_request(job);
    job->phase = "checking health";
    if (!(survey->node = kw_backend_next_primary(job->worker, survey->node))) {
        check_walk((struct kw_scan *)job);
        check_split_keys((struct kw_scan *)job);
        KW_WRITE_COMMAND(out, KW_STR("PING"));
        return kw_job_send_outbound(job, (struct kw_backend_request){.slot = KW_NO_SLOT},
                                    KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, take_own_ping);
    }
    KW_WRITE_COMMAND(out, KW_STR("INFO"), KW_STR("memory"));
    KW_WRITE_COMMAND(out, KW_STR("CONFIG"), KW_STR("GET"), KW_STR("lazyfree-*"));
    kw_walk_ask(survey, 2, 0, take_node);
}
