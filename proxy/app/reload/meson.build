proxy_sources += files(
  'errand.c',
  'feature.c',
  'override.c',
  'reload.c',
  'report.c',
)
