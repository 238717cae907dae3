proxy_sources += files(
  'feature.c',
  'cli/file.c', 'cli/html.c', 'cli/keys.c', 'cli/scan.c', 'cli/tables.c', 'cli/transfer.c',
  'cli/watch.c',
  'compress/catalog.c', 'compress/coverage.c', 'compress/deflate.c', 'compress/guard.c',
  'compress/inflate.c', 'compress/outcome.c', 'compress/shield.c', 'compress/strays.c',
  'jobs/common.c', 'jobs/delete.c', 'jobs/expand.c', 'jobs/findings.c', 'jobs/groups.c',
  'jobs/hatch.c', 'jobs/health.c', 'jobs/items.c', 'jobs/measure.c', 'jobs/pour.c',
  'jobs/purge.c', 'jobs/restore.c', 'jobs/scan.c', 'jobs/snapshot.c', 'jobs/trim.c',
  'jobs/trim_log.c', 'jobs/aside.c',
  'routine/routine.c', 'routine/webhook.c',
)
