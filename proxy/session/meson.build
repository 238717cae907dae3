proxy_sources += files('blocking.c', 'errand.c', 'filter.c', 'gate.c', 'guest.c', 'learn.c',
  'login.c', 'naming.c', 'own.c', 'pubsub.c', 'queue.c', 'roster.c', 'session.c', 'sticky.c',
  'tracking.c', 'transaction.c', 'urgent.c', 'wait.c', 'watch.c')
