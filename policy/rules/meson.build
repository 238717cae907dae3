core_sources += files('glob.c')
