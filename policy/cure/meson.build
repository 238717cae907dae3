core_sources += files('archive.c', 'envelope.c', 'handling.c', 'ledger.c', 'pattern.c')
unit_tests += ['cure_formats', 'pattern']
