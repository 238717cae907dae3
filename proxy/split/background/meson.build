proxy_sources += files('backout.c', 'census.c', 'inspection.c', 'keeper.c', 'move.c', 'mover.c',
  'orphans.c', 'reclaim.c', 'repair.c', 'records.c', 'sweep.c', 'verify.c')
