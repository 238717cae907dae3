proxy_sources += files(
  'fleet.c',
  'poller.c',
  'screen.c',
  'status.c',
  'top.c',
  'view.c',
)
