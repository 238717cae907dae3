core_sources += files('pattern.c')
unit_tests += ['pattern']
