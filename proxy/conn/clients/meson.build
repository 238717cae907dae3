proxy_sources += files(
  'client.c',
  'flight.c',
  'input.c',
  'replies.c',
)
