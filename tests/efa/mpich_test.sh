#!/usr/bin/env bash
# An MPI program must start on the emulated machine with no settings, although the UCX in Debian's
# MPICH probes every RDMA device. Run this script from a build's root.
set -euo pipefail

isolate=(unshare --user --map-root-user --net)

mpicxx.mpich -DMPICH_SKIP_MPICXX -x c++ -o tests/efa/sum_of_ranks - <<'END'
#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  int one = 1, ranks = 0;
  MPI_Init(&argc, &argv);
  MPI_Allreduce(&one, &ranks, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  printf("%d ranks\n", ranks);
  return MPI_Finalize();
}
END
trap 'rm -f tests/efa/sum_of_ranks' EXIT

# The whole output is compared, so that a warning from UCX fails the test too.
timeout 120 "${isolate[@]}" sh -c 'ip link set lo up && exec "$@"' - \
  "$(dirname "$0")/run" --build . --nics 4 -- \
  mpiexec.hydra -launcher fork -n 2 tests/efa/sum_of_ranks </dev/null 2>&1 |
  diff - <(printf '2 ranks\n2 ranks\n')
