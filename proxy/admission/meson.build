proxy_sources += files('aftermath.c', 'appeals.c', 'evict.c', 'feature.c', 'growth_gate.c',
  'inquiry.c', 'plans.c', 'probe.c', 'read_gate.c', 'records.c', 'reports.c', 'sampler.c',
  'stage.c', 'throttle.c', 'unlink.c', 'updates.c')
