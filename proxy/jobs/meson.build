proxy_sources += files(
  'feature.c',
  'job.c',
  'steps.c',
  'walk.c',
  'write.c',
)
