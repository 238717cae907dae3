core_sources += files('config.c', 'ini.c', 'inputs.c', 'json.c', 'load.c', 'options.c',
  'override.c', 'print.c', 'quantity.c', 'read.c', 'text.c', 'types.c', 'url.c', 'value.c')
unit_tests += ['conf']
