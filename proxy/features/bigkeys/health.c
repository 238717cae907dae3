/* What is wrong with each primary and with the proxy's login. */
#include "conf/json.h"
#include "conf/text.h"
#include "protocol/info.h"
#include "proxy/features/bigkeys/scan.h"
#include "proxy/pipeline/rights.h"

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

/* Adds a warning to the report: about job->node, or else about the proxy. */
KW_PRINTF(4)
static void warn(struct kw_job *job, const char *check, const char *fix, const char *format, ...)
{
    KW_SCOPED_BUF(problem);
    va_list arguments;
    va_start(arguments, format);
    kw_buf_vprintf(&problem, format, arguments);
    va_end(arguments);
    json_array_append_new(
        ((struct kw_scan *)job)->health,
        json_pack("{ss so so so}", "check", check, "node",
                  job->node ? kw_json_bytes(kw_str_of(job->node->name)) : json_null(), "problem",
                  kw_json_bytes(kw_buf_str(&problem)), "fix", kw_json_bytes(kw_str_of(fix))));
}

static void warn_if_unchecked(struct kw_job *job, const char *what, struct kw_str reply,
                              const char *right)
{
    if (!kw_reply_is_error(reply))
        return;
    KW_SCOPED_BUF(fix);
    struct kw_str text = kw_value_of(reply).text;
    kw_buf_printf(&fix, "scan with a login that has %s", right);
    warn(job, "unchecked", kw_text_of(&fix), "%s could not be checked: %.*s", what, (int)text.len,
         text.ptr);
}

static void check_walks(struct kw_job *job)
{
    const struct kw_scan *scan = (struct kw_scan *)job;
    if (scan->walk.incomplete)
        warn(job, "incomplete", "scan again once that has ended", KW_WALK_INCOMPLETE);
    for (struct kw_str lines = kw_buf_str(&scan->orphan_lines); lines.len;) {
        struct kw_str line = kw_str_cut(&lines, '\n');
        warn(job, "split-keys",
             "keyweir repair KEY brings a key back or accepts its loss; "
             "keyweir orphans --free deletes every orphaned bucket",
             "%.*s", (int)line.len, line.ptr);
    }
    if (job->failed_children && !scan->walk.incomplete)
        warn(job, "unchecked", "run keyweir orphans", "orphans could not be looked for%s",
             kw_text_of(&job->message));
}

static void check_fragmentation(struct kw_job *job, struct kw_str info)
{
    double ratio = kw_fragmentation_in(info);
    double bytes = (double)kw_info_number(info, "mem_fragmentation_bytes");
    if (ratio > KW_MOST_FRAGMENTATION)
        warn(job, "fragmentation",
             "MEMORY PURGE, which purge-every runs on a schedule; or CONFIG SET activedefrag yes",
             "fragmentation is %.2f, above %.1f, and wastes %.0fmb%s", ratio, KW_MOST_FRAGMENTATION,
             bytes / (1 << 20), bytes < TRIFLING_BYTES ? ", which is too little to matter" : "");
}

static void check_eviction(struct kw_job *job, struct kw_str info)
{
    struct kw_str policy = kw_info_value(info, "maxmemory_policy");
    bool all = kw_str_starts(policy, KW_STR("allkeys"));
    if (kw_info_number(info, "maxmemory") && (all || kw_str_starts(policy, KW_STR("volatile"))))
        warn(job, "eviction",
             all ? "CONFIG SET maxmemory-policy noeviction, or a volatile-* policy"
                 : "CONFIG SET maxmemory-policy noeviction",
             "the eviction policy %.*s prevents splitting %s", (int)policy.len, policy.ptr,
             all ? "any key" : "keys that expire");
}

static void check_lazy_freeing(struct kw_job *job, struct kw_value settings)
{
    static const char *const names[] = {"lazyfree-lazy-expire", "lazyfree-lazy-eviction",
                                        "lazyfree-lazy-server-del", "lazyfree-lazy-user-del"};
    KW_SCOPED_BUF(fix);
    for (size_t i = 0; i < KW_COUNT(names); i++)
        if (kw_str_is(kw_value_field(settings, names[i]).text, "no"))
            kw_buf_printf(&fix, "%s %s yes", kw_buf_len(&fix) ? "" : "CONFIG SET", names[i]);
    if (kw_buf_len(&fix))
        warn(job, "lazyfree", kw_text_of(&fix),
             "lazy freeing is off, so a big key stalls Redis when it expires, "
             "is evicted, overwritten or deleted");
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
    KW_SCOPED_BUF(lacking);
    warn_if_unchecked(job, "the rights of the proxy's login", replies, "+acl|dryrun");
    for (size_t i = 0; i < count_needs(job); i++) {
        struct kw_value verdict = kw_value_next(&replies);
        const char *right = kw_str_contains(verdict.text, KW_STR(SAMPLE_KEY)) ? "~*" : needs[i][1];
        KW_SCOPED_BUF(word);
        kw_buf_printf(&word, "%s ", right);
        if (verdict.type == '$' && !kw_str_contains(kw_buf_str(&lacking), kw_buf_str(&word)))
            kw_buf_add(&lacking, kw_buf_str(&word));
    }
    int len = (int)kw_buf_len(&lacking) - 1;
    if (len > 0) {
        KW_SCOPED_BUF(fix);
        kw_buf_printf(&fix, "ACL SETUSER %s %.*s", own_user(job).ptr, len, kw_text_of(&lacking));
        warn(job, "rights", kw_text_of(&fix),
             "the proxy's login lacks %.*s, which limits, hot keys, splitting and the routine use",
             len, kw_text_of(&lacking));
    }
    kw_scan_conclude(job, replies);
}

static void take_own_ping(struct kw_job *job, struct kw_str reply)
{
    if (kw_reply_has_code(reply, "NOAUTH") || kw_reply_has_code(reply, "WRONGPASS")) {
        warn(job, "rights", "set user and password in [backend]",
             "the proxy has no login that Redis accepts, and so none of "
             "the rights for its background work");
        return kw_scan_conclude(job, reply);
    }
    struct kw_buf *out = kw_job_request(job);
    for (size_t i = 0; i < count_needs(job); i++) {
        struct kw_str argv[5];
        size_t argc = 0;
        for (struct kw_str words = kw_str_of(needs[i][0]); words.len;)
            argv[argc++] = kw_str_cut(&words, ' ');
        kw_permission_write(out, own_user(job), argv, argc);
    }
    kw_job_send_to_node(job, (uint32_t)count_needs(job), KW_JOB_SEES_ERRORS, take_rights);
}

static void check_proxy(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    check_walks(job);
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("PING"));
    kw_job_send_to_node(job, 1, KW_JOB_AS_PROXY | KW_JOB_SEES_ERRORS, take_own_ping);
}

static void take_node(struct kw_job *job, struct kw_str replies)
{
    struct kw_value info = kw_value_next(&replies), settings = kw_value_next(&replies);
    warn_if_unchecked(job, "memory", info.raw, "+info");
    warn_if_unchecked(job, "lazy freeing", settings.raw, "+config|get");
    check_fragmentation(job, info.text);
    check_lazy_freeing(job, settings);
    check_eviction(job, info.text);
    kw_job_next_primary(job, replies);
}

static void check_node(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_buf *out = kw_job_request(job);
    KW_WRITE_COMMAND(out, KW_STR("INFO"), KW_STR("memory"));
    KW_WRITE_COMMAND(out, KW_STR("CONFIG"), KW_STR("GET"), KW_STR("lazyfree-*"));
    kw_job_send_to_node(job, 2, KW_JOB_SEES_ERRORS, take_node);
}

void kw_scan_check_health(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    job->phase = "checking health";
    kw_job_for_primaries(job, check_node, check_proxy);
}
