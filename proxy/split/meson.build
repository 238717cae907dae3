proxy_sources += files('batches.c', 'claims.c', 'cli.c', 'detours.c', 'feature.c', 'guesses.c',
  'layouts.c', 'lease.c', 'listing.c', 'overwrites.c', 'prepare.c',
  'rights.c', 'stage.c', 'state.c')
subdir('background')
