core_sources += files('hot_table.c', 'copy.c', 'fence.c', 'batch_delay.c', 'history.c', 'meter.c',
  'plan.c', 'senders.c', 'window.c')
unit_tests += ['heat', 'plan']
