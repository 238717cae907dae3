core_sources += files('histogram.c', 'table.c')
unit_tests += ['traffic']
