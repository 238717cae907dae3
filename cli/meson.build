proxy_sources += files(
  'check.c',
  'cli.c',
  'drill.c',
  'flags.c',
  'grid.c',
  'jobs.c',
  'output.c',
  'reload.c',
  'remote.c',
  'report.c',
  'split.c',
  'suggest.c',
)
subdir('bigkeys')
subdir('top')
