proxy_sources += files(
  'fanout.c',
  'gather.c',
  'info.c',
  'members.c',
  'redirect.c',
  'scan.c',
  'topology.c',
)
