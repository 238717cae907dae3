proxy_sources += files(
  'commands.c',
  'feature.c',
  'forms.c',
  'merge_all.c',
)
subdir('compress')
subdir('split')
