proxy_sources += files(
  'claim.c',
  'handover.c',
  'holders.c',
  'listener.c',
  'unix_path.c',
)
