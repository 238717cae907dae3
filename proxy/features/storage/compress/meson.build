proxy_sources += files(
  'catalog.c',
  'deflate.c',
  'expand.c',
  'guard.c',
  'guard_reply.c',
  'inflate.c',
  'scope.c',
  'script_filter.c',
  'watched_exec.c',
)
