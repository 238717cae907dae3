proxy_sources += files('batches.c', 'blind.c', 'candidates.c', 'damage.c', 'swap.c', 'unlisted.c', 'cli.c', 'detours.c', 'explain.c', 'feature.c',
  'fences.c', 'guesses.c', 'layouts.c', 'lease.c', 'listing.c', 'overwrites.c',
  'prepare.c', 'random_key.c', 'rights.c', 'rounds.c', 'stage.c', 'state.c')
subdir('background')
