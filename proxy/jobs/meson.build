proxy_sources += files(
  'feature.c',
  'hidden_keys.c',
  'job.c',
  'steps.c',
  'walk.c',
)
