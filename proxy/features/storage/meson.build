proxy_sources += files(
  'commands.c',
  'dbs.c',
  'feature.c',
  'forms.c',
  'merge_all.c',
  'script_access.c',
  'stage.c',
)
subdir('compress')
subdir('split')
