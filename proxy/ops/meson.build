proxy_sources += files('advice.c', 'feature.c', 'grid.c', 'report_command.c', 'reports.c',
  'sampling.c', 'status.c', 'suggest.c', 'watch.c')
proxy_sources += files('top/fleet.c', 'top/poller.c', 'top/screen.c', 'top/top.c', 'top/view.c')
