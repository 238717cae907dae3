/* KEYWEIR SCAN. scan.c runs the job and writes its report, measure.c finds the big keys in each
 * page of names, items.c their largest items, and health.c looks at the servers. */
#pragma once

#include "policy/layout/marker.h"
#include "proxy/features/bigkeys/findings.h"
#include "proxy/features/bigkeys/pipe.h"
#include "proxy/jobs/walk.h"

struct kw_scan_candidate {
    struct kw_scanned_key finding;
    bool unknown;                /* it has gone, or cannot be read */
    struct kw_layout layouts[2]; /* of a split key */
    struct kw_item_reading {
        bool more;
        uint64_t seen, bytes; /* elements so far, and their size */
        uint32_t bucket;      /* counted through both layouts */
        char cursor[48];      /* or the start of a stream's next range */
    } reading;
};

struct kw_scan;
typedef void kw_scan_step(struct kw_scan *scan, struct kw_str replies);

struct kw_scan {
    struct kw_walk walk;
    struct kw_config *config; /* that the findings' rules are in */
    struct kw_buf history;    /* as stored */
    bool forecasts;           /* there is a history, or will be */
    bool every_item;
    int64_t started_unix_ms;
    uint32_t first_db;

    struct kw_scan_candidate *candidates; /* of the page in hand */
    size_t candidate_count;
    kw_scan_step *next;
    size_t sampled, asked; /* those that are done, and those that the last request reached */
    struct kw_buf answers; /* that the candidates' markers point into */

    struct kw_findings findings;
    uint64_t measured, denied;
    json_t *health;
    struct kw_buf orphan_lines; /* a line for each key that is damaged or has orphaned pieces */
};

void kw_scan_set_filter(struct kw_scan *scan);
void kw_scan_measure_page(struct kw_walk *walk);

/* As kw_walk_ask, but fails the job if the replies are one error that is about no key. */
void kw_scan_ask(struct kw_scan *scan, size_t commands, uint32_t flags, kw_scan_step *next);

/* Ends the page, by offering its candidates as findings. */
void kw_scan_read_items(struct kw_scan *scan);

/* Fills scan->health. */
void kw_scan_check_health(struct kw_job *job, struct kw_str reply);
void kw_scan_conclude(struct kw_job *job, struct kw_str reply);
