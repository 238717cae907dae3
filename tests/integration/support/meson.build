shared_module('failing_malloc', 'failing_malloc.c', name_prefix: '',
  override_options: ['b_sanitize=none', 'b_lto=false'])
