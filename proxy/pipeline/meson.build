proxy_sources += files(
  'driver.c',
  'input.c',
  'query.c',
  'admin.c',
  'report.c',
)
