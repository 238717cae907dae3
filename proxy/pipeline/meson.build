proxy_sources += files(
  'driver.c',
  'input.c',
  'query.c',
  'rights.c',
  'admin.c',
  'report.c',
)
