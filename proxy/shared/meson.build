proxy_sources += files(
  'registry.c',
  'registry_patterns.c',
  'webhook.c',
)
