proxy_sources += files('feature.c')
