proxy_sources += files(
  'barrier.c',
  'client.c',
  'flight.c',
  'replies.c',
)
