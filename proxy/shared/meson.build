proxy_sources += files(
  'webhook.c',
)
