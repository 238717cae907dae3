proxy_sources += files('main.c')
foreach folder : ['admin', 'admission', 'cli', 'clients', 'cluster', 'core', 'hot', 'jobs', 'net',
  'reload', 'session', 'split', 'upstream']
  subdir(folder)
endforeach
