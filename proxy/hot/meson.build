proxy_sources += files('answers.c', 'cache.c', 'copier.c', 'copies.c', 'drill.c', 'feature.c',
  'lines.c', 'nodeload.c', 'relief.c', 'replicas.c', 'report.c', 'round.c', 'stage.c', 'standin.c')
