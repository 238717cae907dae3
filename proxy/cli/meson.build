proxy_sources += files('check.c', 'cli.c', 'flags.c', 'output.c', 'push.c', 'remote.c')
