proxy_sources += files(
  'admin.c',
  'publish.c',
  'server.c',
  'shutdown.c',
  'tables.c',
  'worker.c',
)
subdir('http')
subdir('listen')
subdir('reload')
