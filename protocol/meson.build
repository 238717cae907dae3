core_sources += files('buf.c', 'hash.c', 'str.c')
subdir('commands')
