# shellcheck shell=bash
# Functions that install packages and configure builds, for the other scripts. Sourcing this file
# changes to the top of the source tree.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
top=$PWD

say() { printf '== %s\n' "$*" >&2; }

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# install_missing PACKAGE... installs those of the Debian packages that are not installed yet.
install_missing() {
  local package missing=() sudo=()
  if ! command -v dpkg-query >/dev/null; then
    say "Not Debian or Ubuntu: assuming the equivalents of $* are installed"
    return
  fi
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  ((EUID == 0)) || sudo=(sudo)
  quietly "${sudo[@]}" apt-get update
  quietly "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y --no-install-recommends "${missing[@]}"
}

install_build_packages() {
  install_missing g++ make autoconf automake libfabric-dev libhwloc-dev libfmt-dev \
    libexpected-dev libcli11-dev nlohmann-json3-dev libsqlite3-dev libncurses-dev
}

# from_conda_forge NAME ARGUMENT... installs packages into build/NAME, and prints that prefix. It
# fails if micromamba is missing or the download fails.
from_conda_forge() {
  local prefix=$top/build/$1
  if [[ ! -d $prefix/lib ]]; then
    command -v micromamba >/dev/null || return
    quietly micromamba create -y -p "$prefix" --override-channels -c conda-forge "${@:2}" || return
  fi
  echo "$prefix"
}

# Installs a libfabric with the efa provider and rdma-core's headers, and prints its prefix.
libfabric2() { from_conda_forge libfabric2 libfabric=2.6; }

# nvtx VERSION installs that release of NVTX's headers, and prints their prefix.
nvtx() { from_conda_forge "nvtx-${1%%.*}" --no-deps "cuda-nvtx-dev=$1"; }
readonly nvtx_12=12.9.79 nvtx_13=13.2.20

# nvtx_of_cuda MAJOR installs the headers of the release that the project tests with CUDA 12 or 13.
nvtx_of_cuda() { if (($1 == 12)); then nvtx "$nvtx_12"; else nvtx "$nvtx_13"; fi; }

# configure_in NAME [OPTION...] configures build/NAME afresh, unless it has these options already.
configure_in() {
  local folder=build/$1
  shift
  [[ -f configure && -f Makefile.in ]] || quietly autoreconf --install
  [[ -f $folder/Makefile && $(cat "$folder/options" 2>/dev/null) == "$*" ]] && return
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && quietly "$top/configure" "$@")
  echo "$*" >"$folder/options"
}

# make_in NAME [TARGET...] runs make in build/NAME.
make_in() {
  quietly make -C "build/$1" -j"$(nproc)" "${@:2}"
}
