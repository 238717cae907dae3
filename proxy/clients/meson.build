proxy_sources += files('client.c', 'input.c', 'replies.c')
