core_sources += files('board.c', 'history.c', 'meter.c', 'sketch.c', 'sources.c', 'window.c')
unit_tests += ['heat']
