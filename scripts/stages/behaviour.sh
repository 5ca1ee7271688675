# shellcheck shell=bash
# The jobs that test what the plugin does.

# Prints the value for --with-rdma-core, which is `no` if the emulated EFA device cannot be built.
rdma_core_or_no() {
  libfabric2 && return
  skip_without_micromamba "The efa provider"
  echo no
}

configure_check() {
  local rdma_core
  rdma_core=$(rdma_core_or_no)
  configure_with_gcc check '-O2 -g1' --with-rdma-core="$rdma_core"
}

# make_with_emulator [TARGET...] makes the product, the emulated EFA device, the stand-in GPU and the
# targets in build/check. Without conda-forge's libfabric it skips the rest of the job.
make_with_emulator() {
  require_from_conda_forge "The efa provider" libfabric2
  configure_check
  make_in check all emulator stand-in-gpu "$@"
}

# promtool comes in Debian's prometheus package, which would start a server if it were installed.
unpack_promtool() {
  ! command -v promtool >/dev/null && command -v apt-get >/dev/null || return 0
  mkdir -p build/promtool
  (cd build/promtool && quietly apt-get download prometheus && dpkg-deb -x prometheus_*.deb .)
}

stage_check() {
  PATH=$PATH:$PWD/build/promtool/usr/bin
  unpack_promtool
  install_missing mpich libmpich-dev
  configure_check
  make_in check all test-programs
  run_suites check check
}

stage_efa() {
  make_with_emulator tests/plugin/{plugin,transport}_test
  run_suites efa check
}

stage_efa-modes() {
  make_with_emulator tests/plugin/plugin_test
  run_suites efa-modes check
}

stage_libfabric() {
  local middle
  make_with_emulator tests/plugin/plugin_test tests/bench/bench_test
  # conda-forge has no headers for libfabric 2, so 1.22 is the newest that a build can use. With the
  # flags of build/check, ccache has every object that does not include libfabric's headers.
  middle=$(from_conda_forge libfabric-1.22 libfabric=1.22)
  configure_with_gcc headers-1.22 '-O2 -g1' --with-libfabric="$middle"
  make_in headers-1.22 libnccl-net-weft.so
  SYSTEM_LIBFABRIC_DIR=$(pkg-config --variable=libdir libfabric)
  export SYSTEM_LIBFABRIC_DIR
  run_suites libfabric check headers-1.22
}

stage_soak() {
  make_with_emulator
  run_suites soak check
}

# The figures are those of build/check's plugin, with its assertions, which saves a build.
stage_model() {
  if [[ $(uname -m) != x86_64 ]]; then
    printf 'skipped\t\t%s\t%s\n' model "the virtual-time rig needs x86-64" >>"$TEST_RESULTS"
    return
  fi
  install_missing valgrind python3-matplotlib
  make_with_emulator model
  run_suites model check
}

stage_compare() {
  install_missing valgrind python3-matplotlib
  make_with_emulator model-tests tests/instructions/lockstep
  run_suites compare check
}

# The sanitizers' builds are long, so they go on in the background while other jobs' tests wait.
# `make Makefile` comes first because it may run automake in the source tree, which all builds share.
prepare_asan() {
  local rdma_core
  rdma_core=$(rdma_core_or_no)
  configure_with_gcc asan '-O1 -g1' --enable-sanitizer=address,undefined --with-rdma-core="$rdma_core"
  make_in asan Makefile
}

# The weft command is left out, because building it would double the time.
background_asan() {
  local targets=(libnccl-{net,tuner}-weft.so tests/{plugin/plugin,unit/unit,sim/sim,gpu/gpu}_test
    tests/gpu/accelerator_check stand-in-gpu)
  ! libfabric2 >/dev/null || targets+=(emulator)
  make_in asan "${targets[@]}"
}

stage_asan() { run_suites asan asan; }

prepare_tsan() {
  configure_with_clang tsan '-O1 -g1' --enable-sanitizer=thread
  make_in tsan Makefile
}

# Only the black-box tests run the plugin's threads.
background_tsan() { make_in tsan libnccl-{net,tuner}-weft.so tests/plugin/plugin_test; }

stage_tsan() { run_suites tsan tsan; }

stage_fuzz() {
  install_clang
  mkdir -p build/fuzz
  "clang++-$LLVM" -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -DFMT_HEADER_ONLY -iquote src -iquote include -o build/fuzz/wire tests/fuzz/wire_fuzzer.cpp \
    src/engine/wire/*.cpp src/common/{error,format,process_name,text}.cpp
  run_suites fuzz fuzz
}
