core_sources += files('acl.c', 'search_index.c', 'arena.c', 'glob.c', 'index.c', 'policy.c')
unit_tests += ['rules']
