#include "proxy/jobs/walk.h"

#include "conf/text.h"
#include "protocol/info.h"
#include "protocol/reply.h"
#include "protocol/slot.h"
#include "proxy/conn/cluster/topology.h"
#include "proxy/jobs/write.h"

enum {
    PROMPT_US = 100,
    FIELDS_BEFORE_SLOTS = 8,
    LEAST_PAGE = 256 /* a name costs far less than the element that batches are sized for */
};

struct node_db {
    struct kw_node *node;
    uint32_t db;
};

void kw_walk_ask(struct kw_walk *walk, size_t commands, uint32_t flags, kw_job_step *next)
{
    /* Reading leaves replicas and the allocator nothing to catch up on, so it pauses only for
     * clients, and a prompt PING shows that none is waiting. */
    struct kw_job *job = &walk->job;
    if (job->ping_us < job->pacer.idle_us + PROMPT_US)
        job->pacer.gap_us = 0;
    if (commands)
        kw_job_send_to_node(job, (uint32_t)commands, flags | KW_JOB_SEES_ERRORS, next);
    else
        next(job, KW_STR(""));
}

static void ask_for_page(struct kw_walk *walk);

static void take_page(struct kw_job *job, struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    if (walk->filter && (kw_reply_has_code(reply, "NOPERM") || kw_reply_has_code(reply, "ERR"))) {
        walk->filter = NULL; /* the login or the server has no scripts */
        return ask_for_page(walk);
    }
    if (kw_reply_is_error(reply))
        return kw_job_fail_with(job, reply);
    kw_buf_clear(&walk->page);
    kw_buf_add(&walk->page, reply);
    struct kw_str items = kw_value_of(kw_buf_str(&walk->page)).items;
    walk->cursor = kw_value_next(&items).text;
    struct kw_value names = kw_value_next(&items);
    free(walk->names);
    walk->names = malloc(((size_t)names.number + 1) * sizeof *walk->names);
    if (walk->page.failed || !walk->names)
        return kw_job_out_of_memory(job);
    job->done += (uint64_t)(items.len ? kw_value_of(items) : names).number;
    for (walk->count = 0; names.number--;) {
        walk->names[walk->count] = kw_value_next(&names.items).text;
        bool hidden = kw_name_is_hidden(walk->names[walk->count]);
        walk->met_hidden |= hidden;
        walk->count += hidden == walk->hidden;
    }
    if (walk->count)
        walk->on_page(walk);
    else
        kw_walk_go_on(job, reply);
}

static void ask_for_page(struct kw_walk *walk)
{
    struct kw_buf *out = kw_job_request(&walk->job);
    struct kw_str cursor = walk->cursor.len ? walk->cursor : KW_STR("0");
    struct kw_str match = walk->hidden               ? KW_STR("*" KW_HIDDEN_MARK "*")
                          : kw_buf_len(&walk->match) ? kw_buf_str(&walk->match)
                                                     : KW_STR("*");
    uint32_t count = kw_job_batch_size(&walk->job);
    if (walk->filter) {
        kw_script_start(out, walk->filter, 0, 3 + walk->filter_argument_count);
        kw_write_bulk(out, cursor);
        kw_write_bulk(out, match);
        kw_write_bulk_int(out, count);
        kw_buf_add(out, kw_buf_str(&walk->filter_arguments));
    } else {
        struct kw_str argv[] = {KW_STR("SCAN"),  cursor,
                                KW_STR("MATCH"), match,
                                KW_STR("COUNT"), KW_NUMBER(KW_MAX(count, LEAST_PAGE)),
                                KW_STR("TYPE"),  kw_str_of(walk->type ? walk->type : "")};
        kw_write_command(out, argv, walk->type ? 8 : 6);
    }
    kw_walk_ask(walk, 1, KW_JOB_PACED, take_page);
}

static bool take_db(struct kw_walk *walk)
{
    struct node_db next;
    if (!kw_buf_len(&walk->dbs))
        return false;
    memcpy(&next, kw_buf_str(&walk->dbs).ptr, sizeof next);
    kw_buf_take(&walk->dbs, sizeof next);
    walk->job.node = next.node;
    walk->job.db = next.db;
    walk->cursor = KW_STR("");
    return true;
}

static void ask_nodes(struct kw_job *job, struct kw_str reply);

void kw_walk_go_on(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    bool moves_on = kw_str_is(walk->cursor, "0");
    if (moves_on && !take_db(walk)) {
        walk->walked = true;
        walk->first_state = walk->state;
        walk->state = 0;
        kw_job_sleep(job, 0, ask_nodes);
    } else if (moves_on && walk->on_memory) {
        KW_WRITE_COMMAND(kw_job_request(job), KW_STR("INFO"), KW_STR("memory"));
        kw_walk_ask(walk, 1, walk->memory_flags, walk->on_memory);
    } else {
        ask_for_page(walk);
    }
}

static void add_db(struct kw_walk *walk, uint32_t db)
{
    struct node_db next = {walk->job.node, db};
    kw_buf_add(&walk->dbs, (struct kw_str){(const char *)&next, sizeof next});
}

int64_t kw_keyspace_take(struct kw_str *info, uint32_t *db)
{
    while (info->len) {
        struct kw_str line = kw_str_cut(info, '\n');
        int64_t number, count;
        if (kw_text_take_prefix(&line, "db") && kw_str_to_int(kw_str_cut(&line, ':'), &number) &&
            kw_text_take_prefix(&line, "keys=") && kw_str_to_int(kw_str_cut(&line, ','), &count)) {
            *db = (uint32_t)number;
            return count;
        }
    }
    return -1;
}

static void read_keyspace(struct kw_walk *walk, struct kw_str info)
{
    bool sees_all = !kw_buf_len(&walk->match) && !walk->type && !walk->hidden;
    uint32_t db;
    for (int64_t keys; (keys = kw_keyspace_take(&info, &db)) >= 0;) {
        if (!walk->one_db)
            add_db(walk, db);
        if (sees_all && (!walk->one_db || db == walk->job.db))
            walk->job.total += (uint64_t)keys;
    }
}

static void note(struct kw_walk *walk, struct kw_str fact)
{
    walk->state = walk->state * 31 + kw_hash(fact.len ? fact : KW_STR(""));
}

/* Reads the node's own line of CLUSTER NODES. */
static void note_slots(struct kw_walk *walk, struct kw_str nodes)
{
    struct kw_str line = {0};
    while (nodes.len && !kw_str_contains(line, KW_STR(" myself,")))
        line = kw_str_cut(&nodes, '\n');
    if (!line.len)
        return;
    walk->incomplete |= kw_str_contains(line, KW_STR(" [")); /* migrating or importing */
    for (int field = 0; field < FIELDS_BEFORE_SLOTS; field++)
        kw_str_cut(&line, ' ');
    note(walk, line);
    int64_t slots = 0, first, last;
    while (line.len) {
        struct kw_str range = kw_str_cut(&line, ' ');
        if (kw_str_to_int(kw_str_cut(&range, '-'), &first))
            slots += kw_str_to_int(range, &last) ? last - first + 1 : 1;
    }
    if (slots != walk->job.node->slots) { /* so the map may lack a primary */
        walk->incomplete = true;
        kw_topology_doubt(walk->job.worker, NULL);
    }
}

/* Hashes the node's identity and counters, which differ even if a slot or db has gone and come
 * back. */
static void note_state(struct kw_walk *walk, struct kw_str replies)
{
    note(walk, kw_str_of(walk->job.node->name));
    note(walk, kw_info_value(kw_value_next(&replies).text, "run_id"));
    struct kw_str replication = kw_value_next(&replies).text;
    note(walk, kw_info_value(replication, "role"));
    note(walk, kw_info_value(replication, "second_repl_offset"));
    struct kw_str calls = kw_value_next(&replies).text;
    note(walk, kw_info_value(calls, "cmdstat_swapdb"));
    note(walk, kw_info_value(calls, "cmdstat_restore-asking"));
    struct kw_value nodes = kw_value_next(&replies);
    if (nodes.type == '$')
        note_slots(walk, nodes.text);
}

/* A login that may not ask which dbs have keys gets the one that it has selected. */
static void take_node(struct kw_job *job, struct kw_str replies)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    struct kw_value keyspace = kw_value_next(&replies);
    if (kw_reply_has_code(keyspace.raw, "NOPERM") || kw_reply_has_code(keyspace.raw, "ERR"))
        walk->one_db = true;
    else if (kw_reply_is_error(keyspace.raw))
        return kw_job_fail_with(job, keyspace.raw);
    note_state(walk, replies);
    if (!walk->walked) {
        if (walk->one_db) /* even if it is empty now: a slot may be on its way there */
            add_db(walk, job->db);
        read_keyspace(walk, keyspace.text);
    }
    kw_job_next_primary(job, replies);
}

static void ask_node(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    static const char *const sections[] = {"keyspace", "server", "replication", "commandstats"};
    struct kw_buf *out = kw_job_request(job);
    for (size_t i = 0; i < KW_COUNT(sections); i++)
        KW_WRITE_COMMAND(out, KW_STR("INFO"), kw_str_of(sections[i]));
    if (job->worker->backend->clustered)
        KW_WRITE_COMMAND(out, KW_STR("CLUSTER"), KW_STR("NODES"));
    kw_walk_ask((struct kw_walk *)job, KW_COUNT(sections) + job->worker->backend->clustered, 0,
                take_node);
}

static void after_nodes(struct kw_job *job, struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    if (walk->dbs.failed || walk->match.failed || walk->filter_arguments.failed)
        return kw_job_out_of_memory(job);
    if (!walk->walked)
        return kw_walk_go_on(job, reply);
    walk->incomplete |= walk->state != walk->first_state;
    if (walk->incomplete && !walk->allows_incomplete)
        kw_job_end(job, KW_JOB_FAILED, KW_WALK_INCOMPLETE "; run it again");
    else
        kw_job_sleep(job, 0, walk->then);
}

/* Runs before the first page and after the last, to see whether the nodes' state has changed. */
static void ask_nodes(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    kw_job_for_primaries(job, ask_node, after_nodes);
}

void kw_walk_start(struct kw_job *job, KW_UNUSED struct kw_str reply)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    walk->cursor = KW_STR("0");
    walk->state = 0;
    walk->walked = walk->incomplete = false;
    job->done = job->total = 0;
    /* Any answer that is routed by slot means that a Cluster's nodes are known. */
    KW_WRITE_COMMAND(kw_job_request(job), KW_STR("PING"));
    kw_job_send(job, KW_STR(""), KW_JOB_SEES_ERRORS, ask_nodes);
}

void kw_walk_free(struct kw_job *job)
{
    struct kw_walk *walk = (struct kw_walk *)job;
    kw_buf_free(&walk->match);
    kw_buf_free(&walk->filter_arguments);
    kw_buf_free(&walk->page);
    kw_buf_free(&walk->dbs);
    free(walk->names);
}
