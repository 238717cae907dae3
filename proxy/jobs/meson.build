proxy_sources += files('cli.c', 'feature.c', 'job.c', 'steps.c')
