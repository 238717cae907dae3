proxy_sources += files(
  'feature.c',
  'override.c',
  'reload.c',
  'report.c',
)
