#!/usr/bin/env bash
# Usage: tests/packages.sh TARBALL
# Builds, installs and runs Weft in each way that users get it, outside this tree and the system. The
# packages take NVTX's headers from the CUDA toolkit or, if there is none, from NVTX_PREFIX.
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
tarball=$(realpath "$1")
name=$(basename "$tarball" .tar.gz)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
# With the flags and relative paths of build/release, ccache has every object.
export CXXFLAGS='-g -O2' DEB_CXXFLAGS_SET='-g -O2' DEB_CPPFLAGS_SET='' DEB_BUILD_OPTIONS=noautodbgsym
jobs=$(nproc)
export CONFIGURE_OPTIONS=
[[ -d /usr/local/cuda/include/nvtx3 ]] || CONFIGURE_OPTIONS=--with-nvtx=${NVTX_PREFIX:?}

# report OUTCOME CASE [REASON] prints a case's outcome, and tells the runner in tests/suites.
report() { printf '%s\t%s\t%s\n' "$1" "$2" "${3:-}" | tee -a "${CASE_RESULTS:-/dev/null}"; }

# runs PREFIX PLUGIN-FOLDER NAME checks an installation: an all-reduce must be right, NCCL must be able
# to find the plugin under that name, and the man pages must be there.
runs() {
  local with=(env NCCL_SOCKET_IFNAME=lo FI_PROVIDER=tcp NCCL_CONF_FILE=/dev/null timeout 120)
  "${with[@]}" "$1/bin/weft" bench all-reduce -e 1M -f 32 -n 2 -w 1 | grep ' : 0 OK'
  LD_LIBRARY_PATH=$2 NCCL_NET_PLUGIN=$3 "${with[@]}" "$1/bin/weft" doctor --no-gpu | grep -o "load $2/"
  "${with[@]}" "$1/bin/weft" run -- "$1/bin/weft" doctor --no-gpu | grep -o "load $2/"
  test -s "$1/share/man/man1/weft-doctor.1" -o -s "$1/share/man/man1/weft-doctor.1.gz"
}

# from_source TREE builds and installs a source tree, and checks the installation.
from_source() {
  mkdir -p "$1/build/release"
  (cd "$1/build/release" && ../../configure -q && CCACHE_BASEDIR=$1 make -s -j"$jobs" install prefix="$1.installed")
  runs "$1.installed" "$1.installed/lib" weft
}

tar -xzf "$tarball"
cp -a "$name" for-deb
from_source "$scratch/$name"
report passed "the tarball"

if git -C "$source" rev-parse HEAD &>/dev/null; then
  git clone -q "file://$source" clone
  (cd clone && autoreconf --install)
  from_source "$scratch/clone"
  report passed "a clone"

  git -C "$source" ls-files '*.md' debian docs examples include man scripts src tests | sort >in-git
  tar -tzf "$tarball" | cut -d/ -f2- | sort >in-tarball
  ! comm -23 in-git in-tarball | sed 's/^/Not in the tarball: /' | grep . || exit 1
  report passed "the tarball has every file in git"
else
  report skipped "a clone" "this tree is not in git"
fi

(cd for-deb && CCACHE_BASEDIR=$PWD dpkg-buildpackage -b -us -uc -j"$jobs")
apt-get install --simulate "./${name/-/_}_"*.deb "./${name/-/-ofi-names_}_"*.deb
mkdir -p deb/var/lib/dpkg
dpkg --root=deb --log=/dev/null --force-depends,not-root,bad-path --install ./*.deb
runs deb/usr "$scratch/deb/usr/lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" ofi
grep -qF NVTX_INJECTION64_PATH deb/usr/lib/*/libnccl-net-weft.so
report passed "the Debian package"

CCACHE_BASEDIR=$scratch/rpm/BUILD/$name rpmbuild -tb --nodeps -D "_topdir $scratch/rpm" \
  -D "_dbpath $scratch/rpm/db" -D '_binary_payload w1.gzdio' \
  -D "configure_options ${CONFIGURE_OPTIONS:-%nil}" "$tarball"
rpm --dbpath "$scratch/rpm/db" --nodeps --badreloc --relocate "/usr=$scratch/rpm/usr" --install rpm/RPMS/*/*.rpm
runs rpm/usr "$scratch/rpm$(rpm -E '%_libdir')" aws-ofi
grep -qF NVTX_INJECTION64_PATH rpm/usr/lib*/libnccl-net-weft.so
report passed "the RPM"
