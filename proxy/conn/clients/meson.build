proxy_sources += files(
  'barrier.c',
  'client.c',
  'replies.c',
  'window.c',
)
