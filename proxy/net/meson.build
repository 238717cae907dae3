proxy_sources += files('address.c', 'dial.c', 'handover.c', 'listener.c', 'socket.c', 'tls.c')
