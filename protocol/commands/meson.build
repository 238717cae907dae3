core_sources += files('../slot.c', 'arguments.c', 'command.c')
unit_tests += ['commands', 'slot']
