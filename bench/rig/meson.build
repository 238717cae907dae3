executable('paced', 'paced.c', include_directories: root, link_with: core, dependencies: libraries,
  build_by_default: false)
