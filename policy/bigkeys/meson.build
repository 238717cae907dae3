core_sources += files('archive.c', 'ledger.c')
unit_tests += ['cure_formats']
