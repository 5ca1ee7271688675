# shellcheck shell=bash
# The jobs that read the source and run none of the product.

stage_matrix() {
  mkdir -p build/matrix
  run_suites matrix matrix
  require_from_conda_forge actionlint from_conda_forge actionlint actionlint
  build/actionlint/bin/actionlint .github/workflows/*.yml
}

# From version 22, clang-tidy passes over system headers, and so takes well under half the time.
clang_tools() { from_conda_forge clang-tools clang-tools=22.1.0 clang-22=22.1.0; }

prepare_lint() {
  local nvtx rdma_core
  install_missing "clang-format-$LLVM" shellcheck flake8 mypy libmpich-dev liblttng-ust-dev \
    python3-matplotlib valgrind
  require_from_conda_forge clang-tidy clang_tools
  nvtx=$(nvtx_of_cuda 13)
  rdma_core=$(libfabric2)
  # The build has every tracing back end, because the tracer includes only the selected ones.
  configure_in lint --with-nvtx="$nvtx" --with-lttng --with-rdma-core="$rdma_core"
  find build/lint/units -name '*.cpp' -delete # A unit that no longer exists must not be read.
  make_in lint all-units
}

# Prints what clang-tidy must read: the generated units, and each source file that is in no unit.
list_translation_units() {
  find build/lint/units -name '*.cpp'
  find src tests -name '*.cpp' | grep -vxFf <(find build/lint/units -name '*.cpp' -exec \
    sed -nE 's|^#include "\.\./(.*)"|\1|p; t; s|^#include "(.*)"|src/\1|p' {} +)
}

run_clang_tidy() {
  local mpich
  mpich=$(pkg-config --variable=includedir mpich)
  # clang-tidy takes its checks from the folders above a unit, which for the tests' units must
  # include the tests' own file.
  cp tests/.clang-tidy build/lint/units/tests/
  list_translation_units | xargs -P"$(nproc)" -I{} build/clang-tools/bin/clang-tidy --quiet \
    --checks=-bugprone-suspicious-include {} -- -std=c++20 \
    -iquote "$PWD/src" -iquote "$PWD/include" -iquote "$PWD/tests" \
    -iquote "$PWD/build/lint/include" -isystem build/libfabric2/include -isystem "$mpich" \
    -isystem build/nvtx-13/targets/x86_64-linux/include -DWEFT_NVTX_HAS_SCHEMAS=1 \
    -DPACKAGE_VERSION='"0"' -DWEFT_BINDIR='"bin"' -DWEFT_LIBDIR='"lib"' -DSOURCE_FOLDER='"."' \
    -DRDMA_CORE_PREFIX='"."'
}

# Every tool runs even if an earlier one has findings, so that one run shows them all.
background_lint() {
  local status=0
  find include src tests \( -name '*.h' -o -name '*.cpp' \) -print0 |
    xargs -0 "clang-format-$LLVM" --dry-run --Werror || status=1
  grep -rlZ -e '^#!/usr/bin/env bash' -e '^# shellcheck shell' scripts tests examples .ci |
    xargs -0 shellcheck -x || status=1
  flake8 --max-line-length=100 scripts tests scripts/layers || status=1
  quietly mypy --strict --cache-dir=/dev/null scripts/{comparison,tuning,layers} || status=1
  ! clang_tools >/dev/null || run_clang_tidy || status=1
  return $status
}

# The lint job does all of its work in the background.
stage_lint() { :; }
