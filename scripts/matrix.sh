# shellcheck shell=bash disable=SC2034
# The lists of CI's jobs. `scripts/test ci` and `scripts/test all` take the jobs in this order, and
# GitHub's workflow asks `scripts/test --list` for its matrix.

readonly compilers=(gcc clang)
readonly variants=(none nvtx lttng nvtx+lttng)

# .ci/run runs these jobs. From cold they must take no more than 35 minutes on two cores.
ci_jobs=(matrix lint check efa nccl model)
for compiler in "${compilers[@]}"; do ci_jobs+=("${variants[@]/#/$compiler-}"); done
readonly ci_jobs

# The jobs that mostly wait come first, while the sanitizers' builds go on in the background.
readonly other_jobs=(efa-modes libfabric nccl-2.14 bundle soak compare nsight no-cuda aarch64 oldest
  package portable fuzz asan tsan)
readonly jobs=("${ci_jobs[@]}" "${other_jobs[@]}")
