proxy_sources += files(
  'address.c',
  'broadcast.c',
  'control.c',
  'dial.c',
  'log.c',
  'socket.c',
  'task.c',
  'tls.c',
)
