project('keyweir', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'warning_level=2', 'optimization=3', 'debug=true', 'b_lto=true',
    'b_ndebug=true'])

add_project_arguments('-D_GNU_SOURCE', '-DKW_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wformat=2', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla',
  language: 'c')

cc = meson.get_compiler('c')
cc.has_header('uthash.h', required: true)
root = include_directories('.')
libraries = [
  dependency('libuv'), dependency('hiredis'), dependency('zlib'), dependency('inih'),
  dependency('openssl'), dependency('libxxhash'), dependency('jansson'), dependency('threads'),
  cc.find_library('m'),
]
proxy_libraries = [
  dependency('libcurl'), dependency('libmicrohttpd'), dependency('libsystemd'),
  dependency('ncursesw'),
]

# Each folder adds its files to `core_sources` (no I/O) or `proxy_sources`, and its cmocka
# programs to `unit_tests`.
core_sources = []
proxy_sources = []
unit_tests = []
subdir('protocol')
subdir('policy')
subdir('conf')
core = static_library('keyweir-core', core_sources, include_directories: root,
  dependencies: [libraries, dependency('liblzf'), dependency('libutf8proc')])

subdir('proxy')
subdir('cli')
keyweir = executable('keyweir', proxy_sources, include_directories: root, link_with: core,
  dependencies: [libraries, proxy_libraries], install: true)
subdir('packaging')

subdir('tests/unit')
subdir('tests/fuzz')
subdir('tests/integration/support')
subdir('bench/rig')
