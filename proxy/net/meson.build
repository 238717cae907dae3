proxy_sources += files('address.c', 'dial.c', 'listener.c', 'socket.c', 'tls.c')
