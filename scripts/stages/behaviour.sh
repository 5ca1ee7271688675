# shellcheck shell=bash disable=SC2154
# Stages that test what the plugin does.

# Tests that mostly wait or repeat. They run on TCP and on p5, and not in every other setting.
slow='*DeadPeer*:LatePeer.*:Scale.*Level*:*Gibibyte*:WithoutFailover.*:*SlowRail*:Rails.Number*'
readonly slow+=':*Million*'

configure_check() {
  rdma_core=$(libfabric2) || rdma_core=no
  configure_in check "${strict[@]}" CXX="$gcc" CXXFLAGS='-O2 -g1' --with-rdma-core="$rdma_core" || exit
}

# make_with_conda [TARGET...] builds what needs conda-forge. It returns a failure only when those
# packages are missing, for the caller to pass to skip_without_micromamba. Any other ends the run.
make_with_conda() {
  configure_check
  [[ $rdma_core != no ]] || return
  make_in check all emulator stand-in-gpu "$@" || exit
}

# Installing Debian's package would start a server.
unpack_promtool() {
  ! command -v promtool >/dev/null && command -v apt-get >/dev/null || return 0
  mkdir -p build/promtool
  (cd build/promtool && quietly apt-get download prometheus && dpkg-deb -x prometheus_*.deb .)
}

stage_check() {
  local -x PATH=$PATH:$top/build/promtool/usr/bin
  unpack_promtool
  install_missing mpich libmpich-dev
  configure_check
  [[ $rdma_core != no ]] || skip_without_micromamba "The efa provider"
  check_in check
}

stage_efa() {
  make_with_conda "$black_box" tests/plugin/port_test || {
    skip_without_micromamba "The efa provider"
    return
  }
  # Tests named Efa make their own machines, so one profile is enough for them.
  sharded check p5 "${on_efa[@]}" --profile p5 -- "$black_box"
  sharded check p4d "${on_efa[@]}" --profile p4d -- "$black_box" "--gtest_filter=-*Efa*:$slow"
  suite check port "${on_efa[@]}" -- tests/plugin/port_test
  finish_suites
}

stage_efa-modes() {
  make_with_conda "$black_box" || {
    skip_without_micromamba "The efa provider"
    return
  }
  local data_path='--gtest_filter=*Abort*:*Peer*:*Eager*:*Traffic*:*Transfer*:*Request*-*Efa*:*Gibi*'
  suite check p5-efa-fabric env WEFT_FABRIC=efa "${on_efa[@]}" -- "$black_box" \
    "${data_path/=/=*OneSided*:}:$slow"
  suite check tagged-on-tcp env WEFT_PROTOCOL=tagged "$black_box" "$data_path"
  suite check p5en "${on_efa[@]}" --profile p5en -- "$black_box" "$data_path:$slow"
  finish_suites
}

stage_libfabric() {
  local middle system
  make_with_conda "$black_box" tests/bench/bench_test || {
    skip_without_micromamba "A newer libfabric"
    return
  }
  middle=$(from_conda_forge libfabric-1.22 libfabric=1.22)
  system=$(pkg-config --variable=libdir libfabric)
  local newest=(env LD_LIBRARY_PATH="$rdma_core/lib" OTHER_LIBFABRIC_DIR="$system")
  suite check efa-1.22 "${on_efa[@]}" --libfabric "$middle" -- "$black_box" \
    --gtest_filter='EfaMode*:EfaWrite*:*Abort*:*LostPeer*:*Killed*'
  suite check tcp-2 "${newest[@]}" "$black_box" "--gtest_filter=-*Efa*:$slow"
  suite check bench-2 "${newest[@]}" tests/bench/bench_test '--gtest_filter=*PointToPoint*:*Collectives*'
  finish_suites

  # conda-forge has no headers for 2.x. With the flags of build/check, ccache has every object that
  # does not include libfabric's headers.
  configure_in headers-1.22 "${strict[@]}" CXX="$gcc" CXXFLAGS='-O2 -g1' --with-libfabric="$middle"
  make_in headers-1.22 libnccl-net-weft.so
  suite headers-1.22 on-older env LD_LIBRARY_PATH="$system" ../check/"$black_box" \
    --gtest_filter='*Transfer.*:Abort.*-*Gibibyte*'
  finish_suites
}

stage_soak() {
  local soak=("$top/scripts/soak" --seconds 15 ./weft)
  make_with_conda || {
    skip_without_micromamba "The efa provider"
    return
  }
  suite check soak-tcp as_one_test "${soak[@]}"
  suite check soak-p5 as_one_test "${on_efa[@]}" -- "${soak[@]}"
  finish_suites
}

stage_compare() {
  install_missing valgrind
  make_with_conda peer-rig tests/instructions/lockstep || {
    skip_without_micromamba "The efa provider"
    return
  }
  suite check compare env BENCH_BUILD="$top/build/check" python3 -B "$top/tests/peer/comparison_test.py"
  finish_suites
}

# The sanitizers' builds are long, so scripts/test starts them early, to use time that would be idle.
start_asan_build() {
  local targets=(libnccl-net-weft.so "$black_box" tests/unit/unit_test tests/sim/sim_test
    tests/gpu/{gpu_test,accelerator_check} stand-in-gpu) # The weft command would double the time.
  local prefix
  if prefix=$(libfabric2); then
    targets+=(emulator)
  else
    skip_without_micromamba "The efa provider"
    prefix=no
  fi
  configure_in asan "${strict[@]}" --enable-sanitizer=address,undefined CXX="$gcc" \
    CXXFLAGS='-O1 -g1' --with-rdma-core="$prefix"
  start_background_build asan "${targets[@]}"
}

stage_asan() {
  finish_background asan-build
  # That plugin of hwloc's leaks, and GCC 12's leak check crashes on a loaded library's TLS.
  local -x HWLOC_PLUGINS_BLACKLIST=hwloc_pci ASAN_OPTIONS=intercept_tls_get_addr=0
  sharded asan tcp "$black_box" "--gtest_filter=-$slow"
  suite asan gpu "$top/tests/gpu/test.sh"
  suite asan sim env SIM_SEEDS=25 tests/sim/sim_test
  if [[ -x build/asan/tests/efa/machine ]]; then
    local quick='--gtest_filter=*Abort*:*LostPeer*:Failover.Survives*:*EfaFailure*/p5'
    suite asan p5 "${on_efa[@]}" --profile p5 -- "$black_box" "$quick"
  fi
  suite asan unit tests/unit/unit_test
  finish_suites
}

start_tsan_build() {
  install_clang
  configure_in tsan "${strict[@]}" --enable-sanitizer=thread CXX="$clang" \
    CXXFLAGS="-O1 -g1 $for_clang"
  # Only the black-box tests run the plugin's threads.
  start_background_build tsan libnccl-net-weft.so "$black_box"
}

stage_tsan() {
  finish_background tsan-build
  sharded tsan tcp "$black_box" \
    "--gtest_filter=-*Efa*:Scale.*:Library.*:Settings.*:Discovery.*:Devices.*:$slow"
  finish_suites
}

stage_fuzz() {
  install_clang
  mkdir -p build/fuzz
  "clang++-$llvm" -std=c++20 -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
    -DFMT_HEADER_ONLY -iquote include -o build/fuzz/wire tests/fuzz/wire_fuzzer.cpp \
    src/engine/wire/{handle,packed_addresses}.cpp src/common/{error,format,text}.cpp
  quietly build/fuzz/wire -seed=1 -runs=500000 -max_len=1100 -len_control=0 -artifact_prefix=build/fuzz/
}
