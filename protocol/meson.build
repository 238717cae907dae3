core_sources += files('buf.c', 'call.c', 'frame.c', 'hash.c', 'hidden.c', 'header.c', 'info.c',
  'reply.c', 'str.c', 'write.c')
subdir('commands')
unit_tests += ['frame', 'hash', 'reply']
