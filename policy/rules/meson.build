core_sources += files('arena.c', 'glob.c', 'index.c', 'policy.c')
unit_tests += ['rules']
