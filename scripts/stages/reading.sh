# shellcheck shell=bash disable=SC2154
# Stages that read the source and run none of it.

stage_matrix() {
  scripts/layers
  mkdir -p build/upside-down/{include/base,src}
  echo '#include "link/link.h"' >build/upside-down/src/common/text.h
  ! scripts/layers build/upside-down 2>/dev/null || die "scripts/layers accepts an upward include"

  local file backend backends=() tool
  for file in include/tracing_impl/backends/* src/tracing_impl/*; do
    backend=$(basename "${file%.*}")
    [[ " ${variants[*]} " == *" $backend "* ]] || {
      say "$file is a back end that scripts/matrix.sh never builds: add the variant $backend"
      return 1
    }
    [[ $file != include/* ]] || backends+=("$backend")
  done
  ((${#variants[@]} == 1 << ${#backends[@]})) || {
    say "scripts/matrix.sh lacks a combination of ${backends[*]}"
    return 1
  }
  tool=$(from_conda_forge actionlint actionlint) || {
    skip_without_micromamba actionlint
    return
  }
  "$tool/bin/actionlint" .github/workflows/*.yml
}

stage_lint() {
  install_missing "clang-format-$llvm" shellcheck flake8 mypy libmpich-dev liblttng-ust-dev
  find include src tests \( -name '*.h' -o -name '*.cpp' \) -print0 |
    xargs -0 "clang-format-$llvm" --dry-run --Werror
  grep -rlZ -e '^#!/usr/bin/env bash' -e '^# shellcheck shell' scripts tests examples .ci |
    xargs -0 shellcheck -x
  flake8 --max-line-length=100 scripts tests
  quietly mypy --strict --cache-dir=/dev/null scripts/comparison
  # From 22 it passes over system headers, in well under half the time.
  local tools nvtx_prefix rdma_core_prefix mpich_headers
  tools=$(from_conda_forge clang-tools clang-tools=22.1.0 clang-22=22.1.0) || {
    skip_without_micromamba clang-tidy
    return
  }
  nvtx_prefix=$(nvtx "$nvtx_13")
  rdma_core_prefix=$(libfabric2)
  mpich_headers=$(pkg-config --variable=includedir mpich)
  # With every back end, whose files no other selection would reach.
  configure_in lint --with-nvtx="$nvtx_prefix" --with-lttng
  find src tests -name '*.cpp' >build/lint/sources
  say "clang-tidy goes on in the background"
  start_background clang-tidy \
    xargs -a build/lint/sources -P"$(nproc)" -I{} "$tools/bin/clang-tidy" --quiet {} -- -std=c++20 \
    -iquote "$top/src" -iquote "$top/include" -iquote "$top/tests" -iquote "$top/build/lint/include" \
    -isystem "$rdma_core_prefix/include" -isystem "$mpich_headers" \
    -isystem "$nvtx_prefix/targets/x86_64-linux/include" -DWEFT_NVTX_HAS_SCHEMAS=1 \
    -DPACKAGE_VERSION='"0"' -DWEFT_BINDIR='"bin"' -DWEFT_LIBDIR='"lib"' -DSOURCE_FOLDER='"."' \
    -DRDMA_CORE_PREFIX='"."'
}
