proxy_sources += files('inspection.c', 'keeper.c', 'move.c', 'mover.c', 'reclaim.c', 'records.c',
  'sweep.c', 'verify.c', 'walk.c')
