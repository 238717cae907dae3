core_sources += files('hot_table.c', 'copy.c', 'fence.c', 'gather.c', 'history.c', 'meter.c',
  'plan.c', 'sketch.c', 'sources.c', 'window.c')
unit_tests += ['heat', 'plan']
