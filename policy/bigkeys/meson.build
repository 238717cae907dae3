core_sources += files('archive.c', 'size_history.c')
unit_tests += ['bigkeys']
