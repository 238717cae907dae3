proxy_sources += files(
  'file.c',
  'html.c',
  'keys.c',
  'scan.c',
  'tables.c',
  'transfer.c',
)
