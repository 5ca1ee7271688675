# shellcheck shell=bash
# Gets the packaged releases of NCCL that take the stand-in CUDA runtime. Source
# scripts/common.sh first, for `top` and its functions.
: "${top:?}"

# Each release of NCCL in Debian's contrib section has its suite here, and
# the SHA-256 of its libnccl-dev for x86-64.
declare -rA debian_nccl=(
  [2.22.3]='trixie 260d89758ab6287f967f217a23cf0c5629ec3a40cfdca1b781064f48df7fb8dc'
  [2.29.7]='sid 598ea23cc4b336d08554de28753ac2442443d1bec23ef9620c5f374cda5999dc'
)
# The exit status of a function here when a release cannot be had, which is a reason to skip.
readonly unavailable=77

# download_debian_nccl VERSION FOLDER downloads that release from the machine's own Debian mirror,
# with a private list of sources. The file is verified by its checksum, so the machine needs no
# signing key of that suite.
download_debian_nccl() {
  local suite checksum mirror
  read -r suite checksum <<<"${debian_nccl[$1]}"
  [[ $(uname -m) == x86_64 && $(command -v apt-get) ]] ||
    { echo "NCCL $1 comes from Debian's packages for x86-64" && return $unavailable; }
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [[ -n $mirror ]] ||
    { echo "NCCL $1 comes from Debian, and apt knows no mirror of it here" && return $unavailable; }
  mkdir -p "$2/lists/partial" || return
  echo "deb [trusted=yes] $mirror $suite contrib" >"$2/sources.list"
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$2/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o Dir::State::Lists="$2/lists" -o Dir::Cache="$2" -o Debug::NoLocking=1)
  (cd "$2" && "${apt[@]}" update && "${apt[@]}" download libnccl-dev) &>"$2/apt.log" &&
    sha256sum "$2"/*.deb | grep -q "^$checksum " && return
  echo "Debian's $suite suite no longer offers libnccl-dev $1, or its mirror is out of reach"
  return $unavailable
}

# link_nccl ARCHIVE BUILD LIBRARY links the archive, unchanged, to the stand-in runtime of a build.
link_nccl() {
  local api
  # Asking for the API by name leaves out the archive's own dummies of five runtime calls.
  mapfile -t api < <(nm -g --defined-only "$1" 2>/dev/null | sed -n 's/.* [TW] \(p\?nccl\w*\)$/-Wl,-u,\1/p')
  # --no-relax is needed because ld 2.40's relaxation corrupts an instruction in NCCL's InfiniBand
  # start-up.
  quietly g++ -shared -fPIC -fvisibility=hidden -o "$3" -Wl,-soname,libnccl.so.2 -Wl,--no-relax \
    -Wl,--no-as-needed "$top/tests/nccl/newer_glibc.cpp" "$2/tests/nccl/lib/libcudart.so.11.0" \
    "${api[@]}" "$1"
}

# packaged_nccl VERSION BUILD prints the prefix of that release, which has include/ and lib/. If the
# release cannot be had, it prints why and returns $unavailable.
packaged_nccl() {
  local prefix=$top/build/nccl-$1
  if [[ $1 == 2.14.3 ]]; then
    command -v micromamba >/dev/null ||
      { echo "NCCL $1 comes from conda-forge, and micromamba is not installed" && return $unavailable; }
    # This is the newest build of NCCL that is known to link the CUDA runtime dynamically.
    from_conda_forge "nccl-$1" --no-deps nccl=2.14.3.1=h0800d71_0
    return
  fi
  if [[ ! -e $prefix/lib/libnccl.so ]]; then
    say "Getting NCCL $1 from Debian (100 MB)"
    rm -rf "$prefix"
    download_debian_nccl "$1" "$prefix/package" || return
    dpkg-deb -x "$prefix"/package/*.deb "$prefix/package" && mkdir "$prefix/lib" &&
      link_nccl "$prefix"/package/usr/lib/*/libnccl_static.a "$2" "$prefix/lib/libnccl.so.2" &&
      mv "$prefix/package/usr/include" "$prefix" && rm -r "$prefix/package" &&
      ln -s libnccl.so.2 "$prefix/lib/libnccl.so" || return
  fi
  echo "$prefix"
}
