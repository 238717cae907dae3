core_sources += files('envelope.c', 'handling.c', 'pattern.c')
unit_tests += ['pattern']
