# shellcheck shell=bash disable=SC2154
# Stages that test each way of building it.

# make_variant COMPILER VARIANT builds in build/COMPILER-VARIANT.
make_variant() {
  local options=(CXX="$gcc" CXXFLAGS='-O2 -g1') target=all prefix
  if [[ $1 == clang ]]; then
    install_clang
    options=(CXX="$clang" CXXFLAGS="-O0 $for_clang")
    target=libnccl-net-weft.so # The command is the same in every variant, and slow to compile.
  fi
  if [[ $2 == *nvtx* ]]; then
    prefix=$(nvtx_for_variant "$@")
    options+=(--with-nvtx="$prefix")
  fi
  if [[ $2 == *lttng* ]]; then
    install_missing liblttng-ust-dev lttng-tools babeltrace2
    options+=(--with-lttng)
  fi
  configure_in "$1-$2" "${strict[@]}" "${options[@]}"
  make_in "$1-$2" "$target" tracing-rig
}

# nvtx_for_variant COMPILER VARIANT prints a prefix. Each compiler meets both generations of NVTX.
nvtx_for_variant() {
  case $1-$2 in
    gcc-nvtx+lttng | clang-nvtx) nvtx "$nvtx_12" ;;
    *) nvtx "$nvtx_13" ;;
  esac
}

run_variant() {
  local backends=${2#none}
  suite "$1-$2" tracing env BACKENDS="${backends//+/ }" "$top/tests/tracing/test.sh" backend
  finish_suites
}

# stage_variant COMPILER VARIANT
stage_variant() {
  if [[ $2 == *nvtx* ]] && ! nvtx_for_variant "$@" >/dev/null; then
    skip_without_micromamba NVTX
    return
  fi
  make_variant "$@"
  run_variant "$@"
  [[ $2 != none ]] || return 0
  local plain=build/$1-none/tests/tracing/counts
  [[ " ${finished[*]} " == *" $1-none "* ]] || stage_variant "$1" none
  diff "$plain" "build/$1-$2/tests/tracing/counts"
}

stage_nsight() {
  local prefix nsys
  make_with_conda || {
    skip_without_micromamba "Nsight Systems"
    return
  }
  prefix=$(from_conda_forge nsight nsight-compute=2026.1.0.9)
  nsys=("$prefix"/nsight-compute-*/host/target-linux-x64/nsys)
  local tests=(env NSYS="${nsys[0]}" RIG="$top/build/check" "$top/tests/tracing/test.sh" nsight)
  make_variant gcc nvtx
  make_variant gcc nvtx+lttng
  suite gcc-nvtx nsight "${tests[@]}"
  suite gcc-nvtx+lttng nsight-cuda-12 env ONLY=send_ranges "${tests[@]}"
  finish_suites
  make_for_nccl && { get_nccl 2.29.7 || get_nccl 2.22.3; } || return 0
  NSYS=${nsys[0]} nccl_suite nccl-run-under-nsys command_test.sh under-nsys
}

readonly on_loopback=(env NCCL_SOCKET_IFNAME=lo FI_PROVIDER=tcp timeout 300)
readonly all_reduce=(./weft bench all-reduce -b 4 -e 2M -f 11 -n 2 -w 1)

stage_no-cuda() {
  configure_in no-cuda "${strict[@]}" CXX="$gcc" CXXFLAGS='-O2 -g1' --without-cuda
  check_in no-cuda {check_PROGRAMS,TESTS}='tests/plugin/abi_test tests/gpu/declarations_test'
  (cd build/no-cuda && quietly "${on_loopback[@]}" "${all_reduce[@]}")
}

# Unpacks Debian's arm64 packages into build/arm64, and leaves the system's own lists alone.
unpack_for_arm64() {
  local root=$top/build/arm64 package
  [[ ! -e $root/unpacked ]] || return 0
  mkdir -p "$root"/{lists,archives}/partial
  local apt=(apt-get -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o Dir::State::Lists="$root/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$root")
  quietly "${apt[@]}" update
  quietly "${apt[@]}" install -y --download-only --no-install-recommends "$@"
  for package in "$root"/archives/*.deb; do
    [[ $package == */libc6-dev_* ]] || dpkg-deb -x "$package" "$root" # The compiler has its own.
  done
  touch "$root/unpacked"
}

stage_aarch64() {
  local root=$top/build/arm64 triplet=aarch64-linux-gnu prefix
  prefix=$(nvtx "$nvtx_13") || {
    skip_without_micromamba NVTX
    return
  }
  install_missing g++-$triplet qemu-user
  unpack_for_arm64 libfabric-dev libhwloc-dev libsqlite3-dev liblttng-ust-dev libstdc++6
  local libraries=$root/usr/lib/$triplet
  configure_in aarch64 "${strict[@]}" --host=$triplet --with-nvtx="$prefix" --with-lttng \
    CXX="ccache $triplet-g++" CXXFLAGS=-O0 \
    CPPFLAGS="-idirafter $root/usr/include/$triplet -idirafter $root/usr/include" \
    LDFLAGS="-L$libraries -Wl,-rpath-link,$libraries:$root/lib/$triplet"
  make_in aarch64
  (cd build/aarch64 && quietly "${on_loopback[@]}" qemu-aarch64 -L "$root" "${all_reduce[@]}")
}

stage_package() {
  local old
  install_missing debhelper dpkg-dev rpm git
  configure_in release
  make_in release all dist
  old=$(from_conda_forge libstdcxx-9 --no-deps libstdcxx-ng=9.5.0) || skip_without_micromamba "An old libstdc++"
  tests/install.sh build/release ${old:+"$old/lib/libstdc++.so.6"}
  tests/packages.sh build/release/weft-*.tar.gz &>build/release/packages.log ||
    { tail -50 build/release/packages.log && return 1; }
  tally build/release/packages.log
  if [[ ! -e .git ]]; then
    say "Skipped: the tarball is compared with git's list of files, and this tree is not in git"
    return
  fi
  local missing
  git ls-files debian docs examples include man scripts src tests | sort >build/release/in-git
  tar -tzf build/release/weft-*.tar.gz | cut -d/ -f2- | sort >build/release/in-tarball
  missing=$(comm -23 build/release/in-git build/release/in-tarball)
  [[ -z $missing ]] || die "Not in the tarball: $missing"
}
