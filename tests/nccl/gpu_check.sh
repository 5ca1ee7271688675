#!/usr/bin/env bash
# Checks Weft on a real GPU. `scripts/gpu-check --pack` puts this script in its bundle as gpu-check,
# beside the programs in bin/ and the libraries in lib/.
set -euo pipefail

usage() {
  cat <<'END'
Usage: gpu-check [OPTION...]

Runs this machine's NCCL through Weft, on loopback, and checks the results and the logs. One GPU is
enough. It also checks Weft's calls to the GPU's driver and, where there is EFA, GPU memory.
The exit status is 0 if all passed, 1 if not, 2 for a bad option, and 77 without a GPU.

  --all-reduce-perf PATH  also run two ranks of nccl-tests' all_reduce_perf, built with MPI=1
  --mpirun PATH           its launcher (default: the bundle's, else mpirun)
  --nsys PATH             also run it under this Nsight Systems (default: nsys, if on the PATH)
  --nccl PATH             libnccl.so.2 (default: the system's, else PyTorch's)
  --cudart PATH           libcudart.so (default: the same)
  --only TEXT             run just the cases whose names contain this
  --logs FOLDER           where the logs go (default: gpu-check-logs)
END
}

stop() {
  echo "gpu-check: $2" >&2
  exit "$1"
}

bundle=$(dirname "$(realpath "$0")")
only=
declare -A given=([logs]=gpu-check-logs)
while (($#)); do
  case $1 in
    -h | --help) usage && exit ;;
    --only-look) given[only-look]=yes && shift ;; # scripts/gpu-check looks for a GPU before it builds.
    --*=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" ;;
    --only)
      only=${2:-}
      [[ -n $only ]] || stop 2 "--only needs part of a case's name"
      shift 2
      ;;
    --all-reduce-perf | --mpirun | --nsys | --nccl | --cudart | --logs)
      [[ -n ${2:-} ]] || stop 2 "$1 needs a path"
      [[ $1 == --logs || -f $2 ]] || stop 2 "$1: there is no file $2"
      given[${1#--}]=$(realpath -ms "$2")
      shift 2
      ;;
    *) stop 2 "unknown option $1; see --help" ;;
  esac
done

[[ -n ${given[cudart]:-} || -e /dev/nvidiactl || -e /dev/dxg ]] ||
  stop 77 "no GPU: this machine has no NVIDIA driver"
[[ -z ${given[only-look]:-} ]] || exit 0

# find_library NAME prints the first match on the library path, in the system, or in PyTorch's packages.
find_library() {
  local folders
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH:-}"
  mapfile -t -O "${#folders[@]}" folders < <(
    PATH=$PATH:/sbin ldconfig -p | sed -n 's|.* => \(.*\)/lib\(nccl\|cudart\)\.so.*|\1|p'
    echo /usr/local/cuda/lib64
    python3 -c 'import nvidia; print(*nvidia.__path__, sep="\n")' 2>/dev/null
  )
  find -L "${folders[@]}" -maxdepth 3 -name "$1" -print -quit 2>/dev/null || true
}

nccl=${given[nccl]:-$(find_library libnccl.so.2)}
cudart=${given[cudart]:-$(find_library 'libcudart.so*')}
[[ -n $nccl ]] || stop 1 "libnccl.so.2 was not found: give its path with --nccl"
[[ -n $cudart ]] || stop 1 "libcudart.so was not found: give its path with --cudart"

logs=$(realpath -ms "${given[logs]}")
checker=$bundle/bin/nccl_check
export PATH=$bundle/bin:$PATH
export LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# shellcheck source=tests/nccl/cases.sh
source "$bundle/cases.sh"
# Each rank also gets a host id of its own, which leaves NCCL nothing but the network.
export NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_NVLS_ENABLE=0 NCCL_MNNVL_ENABLE=0
export NCCL_SOCKET_IFNAME=lo FI_PROVIDER=tcp NCCL_IB_DISABLE=1 NCCL_RAS_ENABLE=0

found=$(check probe) || case $? in
  77) stop 77 "no GPU: $found" ;;
  *) stop 1 "NCCL or the CUDA runtime did not load: choose them with --nccl and --cudart" ;;
esac
read -r gpus version <<<"$found"
echo "NCCL $version ($nccl) on $gpus GPU(s); logs in $logs"

readonly limit=(timeout -k 5 180)

# all_reduce_perf [PROFILER...] runs nccl-tests' program on two ranks, checks its verdict, and
# audits the logs. PROFILER is a command to run each rank under, in which RANK becomes the rank's
# number.
all_reduce_perf() {
  local rank ranks=()
  for rank in 0 1; do
    ranks+=(: -n 1 env "NCCL_HOSTID=weft-check-$rank" "NCCL_TESTS_DEVICE=$((rank % gpus))"
      "LD_LIBRARY_PATH=$bundle/lib:$(dirname "$nccl"):$LD_LIBRARY_PATH" "${@/RANK/$rank}"
      "$perf" -b 8 -e 16M -f 8 -g 1 -w 1 -n 3)
  done
  # These variables keep MPICH and Open MPI on this host, and let root run them.
  HYDRA_LAUNCHER=fork HYDRA_IFACE=lo UCX_TLS=self,sm OMPI_MCA_btl=self,vader OMPI_MCA_pml=ob1 \
    OMPI_MCA_oob_tcp_if_include=lo OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 \
    "${limit[@]}" "${given[mpirun]:-mpirun}" "${ranks[@]:1}" </dev/null &&
    grep -q 'Out of bounds values : 0 OK' "$here/output" && audit $((16 << 20))
}

profiled_all_reduce_perf() {
  all_reduce_perf "$nsys" profile --trace=cuda,nvtx --sample=none --cpuctxsw=none \
    --output="$here/rankRANK" && ls "$here"/rank{0,1}.nsys-rep
}

pytorch() {
  local rank pids=() status=0
  for rank in 0 1; do
    NCCL_HOSTID=weft-check-$rank "${limit[@]}" python3 "$bundle/torch_all_reduce.py" \
      "$here/store" "$rank" "cuda:$((rank % gpus))" &
    pids+=($!)
  done
  for rank in 0 1; do wait "${pids[rank]}" || status=1; done
  ((status == 0)) && audit $((16 << 20))
}

# Only EFA reaches GPU memory, so the cases of GPU memory leave the provider to the plugin.
bench_in_gpu_memory() {
  env -u FI_PROVIDER "${limit[@]}" weft bench all-reduce --memory gpu "$@"
}

nccl_in_gpu_memory() (
  unset FI_PROVIDER
  NCCL_NET_GDR_LEVEL=SYS audited collectives && logged 'via NET/Weft/.*GDRDMA'
)

gpu_memory_cases() {
  local said
  if said=$("${limit[@]}" accelerator_check 2>&1) || (($? != 77)); then
    run_case gpu-memory-driver "${limit[@]}" accelerator_check
    [[ gpu-memory-driver != *"$only"* ]] || sed -nE 's/^(CUDA|skipped)/    &/p' <<<"$said"
    said=$(bench_in_gpu_memory -e 8 -n 1 -w 0 2>&1) || true
    if [[ $said != *'offers no GPU memory'* ]]; then
      run_case gpu-memory-bench bench_in_gpu_memory -e 16M -f 8 -n 3 -w 1
      run_case gpu-memory-nccl nccl_in_gpu_memory
      return
    fi
    said="the plugin offers none here: $(sed -n '/ device 0: /{s/.* device 0: //p;q}' <<<"$said")"
  else
    skip_case gpu-memory-driver "$said"
  fi
  skip_case gpu-memory-bench "$said"
  skip_case gpu-memory-nccl "$said"
}

perf=${given[all-reduce-perf]:-$bundle/bin/all_reduce_perf}
nsys=${given[nsys]:-$(command -v nsys || true)}

# The most informative cases come first, since time on a GPU may be short.
run_case without-nccl "${limit[@]}" weft bench all-reduce -e 1M -f 32
gpu_memory_cases
if [[ -f $perf ]]; then
  passed_before=$passed
  run_case all_reduce_perf all_reduce_perf
  ((passed == passed_before)) || sed 's/^/    /' "$here/output"
else
  skip_case all_reduce_perf "give its path with --all-reduce-perf"
fi
tcp_protocol_cases --ranks 2
if python3 -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' 2>/dev/null; then
  run_case pytorch pytorch
else
  skip_case pytorch "python3 has no PyTorch that sees a GPU"
fi
lifetime_cases --ranks 2
run_case 4-ranks audited collectives --ranks 4 --max-bytes 2000000
if [[ -f $perf && -n $nsys ]]; then
  run_case all_reduce_perf-under-nsys profiled_all_reduce_perf
else
  skip_case all_reduce_perf-under-nsys "it needs both --all-reduce-perf and nsys (see --nsys)"
fi
summarise
