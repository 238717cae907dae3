core_sources += files('breach.c', 'dump.c', 'estimates.c', 'eviction.c', 'forecast.c', 'growth.c',
  'offenders.c', 'rate.c', 'reads.c', 'growing_keys.c', 'values.c')
unit_tests += ['dump', 'estimates', 'limits']
