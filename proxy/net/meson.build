proxy_sources += files('address.c', 'claim.c', 'dial.c', 'handover.c', 'holders.c', 'listener.c', 'socket.c',
  'tls.c', 'unix_path.c')
