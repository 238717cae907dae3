proxy_sources += files('backend.c', 'batching.c', 'exchange.c', 'greeting.c', 'lane.c', 'link.c',
  'link_pause.c', 'link_receive.c', 'link_send.c', 'link_watch.c', 'order.c', 'put_off.c',
  'proof.c', 'route.c', 'sentinel.c', 'sharing.c', 'spares.c', 'vetting.c')
