# shellcheck shell=bash
# The jobs that build Weft in each way that it can be configured and packaged.

# nvtx_for_variant COMPILER VARIANT installs NVTX's headers and prints their prefix. Each compiler
# gets the headers of CUDA 12 in one variant, and those of CUDA 13 in the other.
nvtx_for_variant() {
  case $1-$2 in
    gcc-nvtx+lttng | clang-nvtx) nvtx_of_cuda 12 ;;
    *) nvtx_of_cuda 13 ;;
  esac
}

# make_variant COMPILER VARIANT builds in build/COMPILER-VARIANT.
make_variant() {
  local options=() prefix
  if [[ $2 == *nvtx* ]]; then
    require_from_conda_forge NVTX nvtx_for_variant "$@"
    prefix=$(nvtx_for_variant "$@")
    options+=(--with-nvtx="$prefix")
  fi
  if [[ $2 == *lttng* ]]; then
    install_missing liblttng-ust-dev lttng-tools babeltrace2
    options+=(--with-lttng)
  fi
  if [[ $1 == clang ]]; then
    configure_with_clang "$1-$2" -O0 "${options[@]}"
    # The weft command is the same in every variant, and slow to compile.
    make_in "$1-$2" libnccl-net-weft.so tracing-rig
  else
    configure_with_gcc "$1-$2" '-O2 -g1' "${options[@]}"
    make_in "$1-$2" all tracing-rig
  fi
}

# stage_variant COMPILER VARIANT is the job that builds and tests one choice of tracing back ends.
stage_variant() {
  make_variant "$@"
  run_suites "$1-$2" "$1-$2"
}

stage_nsight() {
  local prefix nsys
  make_for_nccl
  get_nccl 2.29.7
  [[ -e build/nccl-2.29.7/lib/libnccl.so ]] || get_nccl 2.22.3
  prefix=$(from_conda_forge nsight nsight-compute=2026.1.0.9)
  nsys=("$prefix"/nsight-compute-*/host/target-linux-x64/nsys)
  make_variant gcc nvtx
  make_variant gcc nvtx+lttng
  NSYS=${nsys[0]} run_suites nsight gcc-nvtx gcc-nvtx+lttng check
}

stage_no-cuda() {
  configure_with_gcc no-cuda '-O2 -g1' --without-cuda
  make_in no-cuda all tests/plugin/abi_test tests/gpu/declarations_test
  run_suites no-cuda no-cuda
  make_in no-cuda --keep-going check-includes
}

# unpack_for_arm64 PACKAGE... unpacks Debian's arm64 packages into build/arm64. It keeps package
# lists of its own there, so that the system's lists stay as they are.
unpack_for_arm64() {
  local root=$PWD/build/arm64 package target link
  [[ ! -e $root/unpacked ]] || return 0
  mkdir -p "$root"/{lists,archives}/partial
  local apt=(apt-get -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1
    -o Dir::State::Lists="$root/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$root")
  quietly "${apt[@]}" update
  quietly "${apt[@]}" install -y --download-only --no-install-recommends "$@"
  for package in "$root"/archives/*.deb; do
    # The cross compiler brings its own headers of the C library.
    [[ $package == */libc6-dev_* ]] || dpkg-deb -x "$package" "$root"
  done
  # An absolute link, such as libtinfo.so, would lead out of this folder.
  find "$root/usr/lib" -lname '/lib/*' -printf '%l\0%p\0' |
    while read -rd '' target && read -rd '' link; do ln -sfn "$root$target" "$link"; done
  touch "$root/unpacked"
}

stage_aarch64() {
  local root=$PWD/build/arm64 triplet=aarch64-linux-gnu prefix
  require_from_conda_forge NVTX nvtx_of_cuda 13
  prefix=$(nvtx_of_cuda 13)
  install_missing g++-$triplet qemu-user
  unpack_for_arm64 libfabric-dev libhwloc-dev libsqlite3-dev libncurses-dev liblttng-ust-dev \
    libstdc++6
  local libraries=$root/usr/lib/$triplet
  configure_strictly aarch64 --host=$triplet --with-nvtx="$prefix" --with-lttng \
    CXX="ccache $triplet-g++" CXXFLAGS=-O0 \
    CPPFLAGS="-idirafter $root/usr/include/$triplet -idirafter $root/usr/include" \
    LDFLAGS="-L$libraries -L$root/lib/$triplet -Wl,-rpath-link,$libraries:$root/lib/$triplet"
  make_in aarch64
  run_suites aarch64 aarch64
}

# Builds with the releases of g++ and the libraries that Ubuntu 22.04 has. Its libfabric is too old.
# Its CLI11 is Debian 12's, and so comes from the system.
stage_oldest() {
  local prefix
  require_from_conda_forge "g++ 11" oldest_tools
  prefix=$(oldest_tools)
  configure_strictly oldest --without-cuda --with-{hwloc,sqlite,ncurses}="$prefix" \
    --with-libfabric="$(from_conda_forge libfabric-1.22 libfabric=1.22)" CXXFLAGS=-O0 \
    CPPFLAGS='-idirafter /usr/include' LDFLAGS=-Wl,--allow-shlib-undefined \
    CXX="ccache $(echo "$prefix"/bin/*-conda-linux-gnu-g++)"
  make_in oldest
  run_suites oldest oldest
}

oldest_tools() {
  from_conda_forge oldest-tools gxx_linux-64=11.4 sysroot_linux-64=2.34 fmt=8.1.1 cpp-expected=1.0.0 \
    nlohmann_json=3.10.5 libhwloc=2.7 libsqlite ncurses=6.3
}

stage_portable() {
  local major
  require_from_conda_forge "The portable archive's compiler" command -v micromamba
  make_for_nccl
  get_nccl 2.29.7
  [[ -e build/nccl-2.29.7/lib/libnccl.so ]] || get_nccl 2.22.3
  for major in 4 5; do from_conda_forge "open-mpi-$major" "openmpi=$major.*=h*" >/dev/null; done
  ARCHIVE=$(scripts/portable | tail -n 1)
  export ARCHIVE
  run_suites portable check
}

stage_package() {
  install_missing debhelper dpkg-dev rpm git
  configure_in release
  rm -f build/release/weft-*.tar.gz # The suite must not find the tarball of an earlier version.
  make_in release all dist
  from_conda_forge libstdcxx-9 --no-deps libstdcxx-ng=9.5.0 >/dev/null ||
    skip_without_micromamba "An old libstdc++"
  # The packages need NVTX's headers, and this machine may have no CUDA toolkit.
  require_from_conda_forge NVTX nvtx_of_cuda 13
  NVTX_PREFIX=$(nvtx_of_cuda 13) run_suites package release
}
