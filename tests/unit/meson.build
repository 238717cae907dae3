cmocka = dependency('cmocka', required: false, disabler: true)
foreach name : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', include_directories: root,
    link_with: core, dependencies: [libraries, cmocka], build_by_default: false),
    env: {'UBSAN_OPTIONS': 'halt_on_error=1'}, workdir: meson.project_source_root(), timeout: 120)
endforeach
