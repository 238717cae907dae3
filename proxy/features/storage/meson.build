proxy_sources += files(
  'commands.c',
  'feature.c',
  'forms.c',
)
subdir('compress')
subdir('split')
