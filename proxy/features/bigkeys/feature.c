/* The big-keys feature: scan, trim, delete, snapshot and restore, and their schedule. */
#include "proxy/pipeline/feature.h"

#include "proxy/features/bigkeys/pipe.h"

static void reconfigure(struct kw_worker *worker, KW_UNUSED const struct kw_config *old)
{
    kw_schedule_start(worker);
}

KW_JOB_COMMAND(run_scan, kw_scan_make)
KW_JOB_COMMAND(run_delete, kw_delete_make)
KW_JOB_COMMAND(run_trim, kw_trim_make)
KW_JOB_COMMAND(run_snapshot, kw_snapshot_make)
KW_JOB_COMMAND(run_restore, kw_restore_make)

static const struct kw_admin_command commands[] = {
    {"SCAN", "[MATCH pattern] [THISDB] [ITEMS] [PACE pace]",
     "Start a job that finds big keys; PULL gives its report as JSON.", 0, 6, run_scan},
    {"DELETE", "key [WATCH]", "Start a job that deletes a key without a stall.", 1, 4, run_delete},
    {"TRIM",
     "key [KEEP n] [BELOW score|id] [AGE time] [UNIT s|ms|us|ns] [OLDEST head|tail] "
     "[DRYRUN] [SAVE] [FORCE]",
     "Start a job that removes old entries.", 1, 16, run_trim},
    {"SNAPSHOT", "key [DROPIDMP] [PACE pace]", "Start a job that reads a key, for PULL.", 1, 4,
     run_snapshot},
    {"RESTORE", "key [REPLACE] [PERSIST] [SIZE n] [BYTES n] [AHEAD n] [PACE pace]",
     "Start a job that builds a key from what PUSH gives it.", 1, 11, run_restore},
    {"PULL", "id", "Take a job's next page of data.", 1, 1, kw_pipe_run},
    {"PUSH", "id page", "Give a job its next page of data.", 2, 2, kw_pipe_run},
    {0},
};

const struct kw_feature kw_bigkeys_feature = {
    .start = kw_schedule_start,
    .tick = kw_schedule_tick,
    .reconfigure = reconfigure,
    .stop = kw_schedule_stop,
    .commands = commands,
    .sections = (const struct kw_section[]){{"cures", "Cures", .write = NULL}, {0}},
};
