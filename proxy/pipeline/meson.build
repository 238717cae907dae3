proxy_sources += files(
  'admin.c',
  'report.c',
)
