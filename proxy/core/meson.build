proxy_sources += files('log.c', 'publish.c', 'server.c', 'shutdown.c', 'tables.c', 'task.c',
  'tour.c', 'worker.c')
