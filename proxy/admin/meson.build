proxy_sources += files('admin.c', 'core.c', 'report.c')
