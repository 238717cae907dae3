proxy_sources += files(
  'inspection.c',
  'maintenance.c',
  'move.c',
  'mover.c',
  'orphan_scan.c',
  'orphans.c',
  'reclaim.c',
  'records.c',
  'repair.c',
  'sweep.c',
  'verify.c',
)
