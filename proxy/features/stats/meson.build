proxy_sources += files(
  'feature.c',
  'reports.c',
  'sampling.c',
  'watch.c',
)
