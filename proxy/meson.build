proxy_sources += files('main.c')
foreach folder : ['admin', 'admission', 'cli', 'clients', 'cluster', 'core', 'cure', 'hot', 'http',
  'jobs', 'net', 'ops', 'reload', 'session', 'split', 'upstream']
  subdir(folder)
endforeach
