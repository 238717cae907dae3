proxy_sources += files('cli.c', 'feature.c', 'job.c', 'order.c', 'steps.c', 'survey.c')
