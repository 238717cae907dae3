# Built by `scripts/test fuzz`, which sets up a directory for clang and libFuzzer.
proxy_archive = static_library('keyweir-proxy', objects: keyweir.extract_all_objects(recursive: false),
  build_by_default: false)
fuzzers = []
foreach name : ['cluster_map', 'dump', 'marker', 'policy', 'reply', 'request', 'snapshot']
  fuzzers += executable('fuzz_' + name, name + '.c', include_directories: root,
    link_with: [proxy_archive, core], dependencies: [libraries, proxy_libraries],
    link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
alias_target('fuzzers', fuzzers, keyweir) # the proxy makes some of the seeds
