/* Most keys never leave Redis: lua/scan_filter.lua passes over those that no rule could object to.
 * The rest of a page, or all of it for a login without scripts, is narrowed in steps:
 *
 *   an estimate of memory -> the type -> the length, TTL and marker -> memory, from many samples */
#include "policy/bigkeys/scripts.h"
#include "proxy/features/bigkeys/scan.h"

enum {
    /* A key that takes less has so few elements that all were sampled, and is no marker: any
     * stream with an entry takes more, even on Redis 8.8, where they are smallest. */
    LEAST_CANDIDATE_BYTES = 256,
    LEAST_ELEMENT_BYTES = 2,
    FIRST_SAMPLES = 128,
    MOST_SAMPLES = 10000,
    SAMPLES_A_BATCH = 20000,
    SAMPLED_BUCKETS = 32
};

static void take_replies(struct kw_job *job, struct kw_str replies)
{
    if (kw_reply_is_error(replies) && !kw_walk_key_has_moved(replies) &&
        !kw_reply_has_code(replies, "NOPERM") && !kw_reply_has_code(replies, "WRONGTYPE"))
        return kw_job_fail_with(job, replies);
    ((struct kw_scan *)job)->next((struct kw_scan *)job, replies);
}

void kw_scan_ask(struct kw_scan *scan, size_t commands, uint32_t flags, kw_scan_step *next)
{
    scan->next = next;
    kw_walk_ask(&scan->walk, commands, flags, take_replies);
}

static void write_usage(struct kw_buf *out, struct kw_str key, int64_t samples)
{
    kw_buf_add(out, KW_STR("*5\r\n$6\r\nMEMORY\r\n$5\r\nUSAGE\r\n"));
    kw_write_bulk(out, key);
    kw_buf_add(out, KW_STR("$7\r\nSAMPLES\r\n"));
    kw_write_bulk_int(out, samples);
}

static uint32_t buckets_sampled(struct kw_layout layout)
{
    return layout.prefix.len ? KW_MIN(KW_MAX(layout.buckets, 1U), SAMPLED_BUCKETS) : 0;
}

static bool needs_more_samples(const struct kw_scanned_key *finding)
{
    return finding->type != KW_TYPE_STRING && finding->size.length > FIRST_SAMPLES &&
           !finding->buckets;
}

static void sample_more(struct kw_scan *scan);

static void take_samples(struct kw_scan *scan, struct kw_str replies)
{
    for (; scan->sampled < scan->asked; scan->sampled++) {
        struct kw_scan_candidate *candidate = &scan->candidates[scan->sampled];
        struct kw_scanned_key *finding = &candidate->finding;
        int64_t bytes = needs_more_samples(finding) ? kw_value_next(&replies).number : 0;
        for (size_t i = 0; i < KW_COUNT(candidate->layouts); i++)
            for (uint32_t sampled = buckets_sampled(candidate->layouts[i]), n = 0; n < sampled; n++)
                bytes += kw_value_next(&replies).number *
                         KW_MAX(candidate->layouts[i].buckets, 1U) / sampled;
        finding->size.bytes = bytes ? (uint64_t)bytes : finding->size.bytes;
    }
    sample_more(scan);
}

static uint32_t write_bucket_usages(struct kw_buf *out, struct kw_layout layout)
{
    uint32_t sampled = buckets_sampled(layout);
    for (uint32_t i = 0; i < sampled; i++) {
        KW_SCOPED_BUF(name);
        kw_buf_add(&name, layout.prefix);
        kw_buf_printf(&name, "%u", (uint32_t)((uint64_t)i * layout.buckets / sampled));
        write_usage(out, kw_buf_str(&name), FIRST_SAMPLES);
    }
    return sampled;
}

static void sample_more(struct kw_scan *scan)
{
    if (scan->sampled == scan->candidate_count)
        return kw_scan_read_items(scan);
    struct kw_buf *out = kw_job_request(&scan->walk.job);
    size_t commands = 0;
    for (uint64_t samples = 0; scan->asked < scan->candidate_count && samples < SAMPLES_A_BATCH;) {
        const struct kw_scan_candidate *candidate = &scan->candidates[scan->asked++];
        if (needs_more_samples(&candidate->finding)) {
            write_usage(out, candidate->finding.key, MOST_SAMPLES);
            samples += KW_MIN(candidate->finding.size.length, MOST_SAMPLES);
            commands++;
        }
        uint32_t buckets = write_bucket_usages(out, candidate->layouts[0]);
        buckets += write_bucket_usages(out, candidate->layouts[1]);
        samples += buckets * FIRST_SAMPLES;
        commands += buckets;
    }
    kw_scan_ask(scan, commands, KW_JOB_PACED, take_samples);
}

static void take_marker(struct kw_scan_candidate *candidate, struct kw_str reply)
{
    struct kw_marker marker;
    if (kw_marker_of_reply(reply, &marker) != KW_MARKER_OK ||
        kw_marker_names_other_key(&marker, candidate->finding.key))
        return;
    candidate->finding.type = marker.type;
    candidate->finding.size.length = marker.count;
    candidate->finding.buckets = KW_MAX(marker.layout.buckets, 1U);
    candidate->layouts[0] = marker.layout;
    candidate->layouts[1] = marker.old;
}

static void take_lengths(struct kw_scan *scan, struct kw_str replies)
{
    kw_buf_clear(&scan->answers);
    kw_buf_add(&scan->answers, replies);
    if (scan->answers.failed)
        return kw_job_out_of_memory(&scan->walk.job);
    replies = kw_buf_str(&scan->answers);
    for (size_t i = 0; i < scan->candidate_count; i++) {
        struct kw_scan_candidate *candidate = &scan->candidates[i];
        struct kw_scanned_key *finding = &candidate->finding;
        struct kw_value ttl = kw_value_next(&replies);
        struct kw_value length = kw_length_command(finding->type) ? kw_value_next(&replies) : ttl;
        candidate->unknown = ttl.number == -2 || length.type != ':';
        scan->denied += kw_reply_has_code(length.raw, "NOPERM");
        finding->ttl_ms = ttl.type == ':' ? ttl.number : -1;
        finding->size.length = kw_length_command(finding->type) ? (uint64_t)length.number : 0;
        if (finding->type == KW_TYPE_STRING)
            finding->size.bytes = finding->size.length;
        if (finding->type == KW_TYPE_STREAM)
            take_marker(candidate, kw_value_next(&replies).raw);
    }
    scan->measured += scan->candidate_count;
    scan->sampled = scan->asked = 0;
    sample_more(scan);
}

/* With forecasts, keys are followed from half their limits on. */
static uint64_t scaled(const struct kw_scan *scan, uint64_t limit)
{
    return limit >> scan->forecasts;
}

static void take_types(struct kw_scan *scan, struct kw_str replies)
{
    struct kw_buf *out = kw_job_request(&scan->walk.job);
    size_t kept = 0, commands = 0;
    for (size_t i = 0; i < scan->candidate_count; i++) {
        struct kw_scanned_key finding = scan->candidates[i].finding;
        struct kw_value type = kw_value_next(&replies);
        finding.type = kw_key_type_named(type.text);
        scan->denied += kw_reply_has_code(type.raw, "NOPERM");
        if (type.type != '+' || (finding.type == KW_TYPE_STRING &&
                                 finding.size.bytes <= scaled(scan, finding.rule->max_value.value)))
            continue;
        scan->candidates[kept++].finding = finding;
        KW_WRITE_COMMAND(out, KW_STR("PTTL"), finding.key);
        commands += 1 + (finding.type == KW_TYPE_STREAM);
        if (kw_length_command(finding.type))
            commands += kw_size_ask(out, finding.type, finding.key, false);
        if (finding.type == KW_TYPE_STREAM)
            kw_marker_ask(out, finding.key);
    }
    scan->candidate_count = kept;
    kw_scan_ask(scan, commands, 0, take_lengths);
}

/* The most memory that a key can take and certainly be within these limits. */
static uint64_t small_size(const struct kw_scan *scan, const struct kw_rule *rule)
{
    uint64_t bytes = KW_MIN(rule->max_value.value, rule->max_bytes.value);
    uint64_t by_length = KW_MIN(rule->max_elements.value, UINT32_MAX) * LEAST_ELEMENT_BYTES;
    uint64_t small = KW_MIN(scaled(scan, KW_MIN(bytes, by_length)), rule->max_item.value);
    return KW_MIN(small, LEAST_CANDIDATE_BYTES);
}

static void lower(struct kw_limit *least, struct kw_limit limit)
{
    if (limit.mode)
        least->value = KW_MIN(least->value, limit.value);
}

void kw_scan_set_filter(struct kw_scan *scan)
{
    const struct kw_policy *policy = scan->config->policy;
    struct kw_rule least = policy->rules[0];
    for (uint32_t i = 1; i < policy->rule_count + policy->override_count; i++) {
        const struct kw_rule *rule = i < policy->rule_count
                                         ? &policy->rules[i]
                                         : &policy->overrides[i - policy->rule_count].change;
        lower(&least.max_value, rule->max_value);
        lower(&least.max_item, rule->max_item);
        lower(&least.max_bytes, rule->max_bytes);
        lower(&least.max_elements, rule->max_elements);
    }
    const uint64_t arguments[] = {FIRST_SAMPLES, small_size(scan, &least),
                                  scaled(scan, least.max_value.value),
                                  KW_MIN(scaled(scan, least.max_bytes.value), least.max_item.value),
                                  scaled(scan, least.max_elements.value)};
    scan->walk.filter = &kw_script_scan_filter;
    scan->walk.filter_argument_count = KW_COUNT(arguments);
    for (size_t i = 0; i < KW_COUNT(arguments); i++)
        kw_write_bulk_int(&scan->walk.filter_arguments, (int64_t)KW_MIN(arguments[i], INT64_MAX));
}

static void take_estimates(struct kw_scan *scan, struct kw_str replies)
{
    struct kw_job *job = &scan->walk.job;
    struct kw_str user = job->login ? job->login->user : KW_STR("");
    struct kw_buf *out = kw_job_request(job);
    scan->candidate_count = 0;
    for (size_t i = 0; i < scan->walk.count; i++) {
        struct kw_value usage = kw_value_next(&replies);
        struct kw_str key = scan->walk.names[i];
        const struct kw_rule *rule = kw_policy_match(scan->config->policy, key, job->db, user);
        scan->denied += kw_reply_has_code(usage.raw, "NOPERM");
        if (usage.type != ':' || (uint64_t)usage.number <= small_size(scan, rule))
            continue;
        scan->candidates[scan->candidate_count++] =
            (struct kw_scan_candidate){.finding = {.key = key,
                                                   .db = job->db,
                                                   .size.bytes = (uint64_t)usage.number,
                                                   .node = job->node->name,
                                                   .rule = rule}};
        KW_WRITE_COMMAND(out, KW_STR("TYPE"), key);
    }
    kw_scan_ask(scan, scan->candidate_count, 0, take_types);
}

void kw_scan_measure_page(struct kw_walk *walk)
{
    struct kw_scan *scan = (struct kw_scan *)walk;
    free(scan->candidates);
    if (!(scan->candidates = malloc(walk->count * sizeof *scan->candidates)))
        return kw_job_out_of_memory(&walk->job);
    struct kw_buf *out = kw_job_request(&walk->job);
    for (size_t i = 0; i < walk->count; i++)
        write_usage(out, walk->names[i], FIRST_SAMPLES);
    kw_scan_ask(scan, walk->count, KW_JOB_PACED, take_estimates);
}
