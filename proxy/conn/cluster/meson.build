proxy_sources += files(
  'fanout.c',
  'info.c',
  'members.c',
  'merger.c',
  'redirect.c',
  'scan.c',
  'topology.c',
)
