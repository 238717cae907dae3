proxy_sources += files(
  'catalog.c',
  'coverage.c',
  'deflate.c',
  'expand.c',
  'guard.c',
  'inflate.c',
  'outcome.c',
  'script_filter.c',
  'watched_exec.c',
)
