proxy_sources += files(
  'fleet.c',
  'poller.c',
  'screen.c',
  'top.c',
  'view.c',
)
