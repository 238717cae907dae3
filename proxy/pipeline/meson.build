proxy_sources += files(
  'driver.c',
  'input.c',
  'query.c',
  'rights.c',
  'admin.c',
  'collect.c',
  'render.c',
  'report.c',
)
