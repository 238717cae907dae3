# What meson install adds to the binary.
prefix = get_option('prefix')
data = get_option('datadir')
settings = prefix / get_option('sysconfdir') / 'keyweir'

manual = find_program('manual.py')
custom_target(output: 'keyweir.1', capture: true, command: [manual, 'commands', keyweir, settings],
  install: true, install_dir: get_option('mandir') / 'man1')
custom_target(output: 'keyweir.ini.5', input: '../docs/policy.md', capture: true,
  command: [manual, 'policy', keyweir, '@INPUT@'],
  install: true, install_dir: get_option('mandir') / 'man5')

configure_file(input: 'keyweir.service.in', output: 'keyweir.service',
  configuration: {'BINARY': prefix / get_option('bindir') / 'keyweir', 'SETTINGS': settings},
  install_dir: 'lib/systemd/system')
install_data('keyweir.bash', rename: 'keyweir', install_dir: data / 'bash-completion/completions')
install_data('monitoring/alerts.yml', 'monitoring/dashboard.json', install_dir: data / 'keyweir')
install_subdir('../docs', install_dir: data / 'doc/keyweir')
install_data('../conf/bullmq.ini', '../conf/celery.ini', '../conf/observe-only.ini',
  '../conf/page-cache.ini', '../conf/sessions.ini', '../conf/sidekiq.ini', '../conf/strict.ini',
  install_dir: data / 'doc/keyweir/conf')

# install_data would overwrite the policy in use.
meson.add_install_script('sh', '-c',
  'to=$DESTDIR$1; mkdir -p "$to" && { test -e "$to/policy.ini" || install -m 644 "$0" "$to"; }',
  files('policy.ini'), settings)
