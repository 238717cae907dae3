proxy_sources += files(
  'feature.c',
  'reports.c',
  'sampling.c',
  'breaches.c',
)
