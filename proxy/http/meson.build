proxy_sources += files()
