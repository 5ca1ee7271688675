"""Every suite of tests: its job, its build, its program, its machine and the labels that it takes.

scripts/stages makes the builds and installs the packages that these rows name. Relative paths start
from the root of the row's build. Within a job, the longest programs come first.
"""
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from commands import SOURCE
from suites.model import Command, GoogleTest, Machine, Prerequisite, Pytest, Script, Suite

BUILDS = SOURCE / "build"
TESTS = SOURCE / "tests"
# The libfabric job sets this variable to the folder of the distribution's libfabric.so.1.
SYSTEM_LIBFABRIC = os.environ.get("SYSTEM_LIBFABRIC_DIR", "")
# The portable job sets this variable to the archive that scripts/portable has built.
ARCHIVE = os.environ.get("ARCHIVE", "")

HAS_EMULATOR = Path("tests/efa/machine").exists()
EMULATOR = Prerequisite(lambda: HAS_EMULATOR,
                        "the emulated EFA device is not built: configure --with-rdma-core=PREFIX")
MPICH = Prerequisite(lambda: shutil.which("mpicxx.mpich"),
                     "MPICH is missing: install mpich and libmpich-dev")
VIRTUAL_TIME = Prerequisite(lambda: os.uname().machine == "x86_64",
                            "the virtual-time rig needs x86-64")
NAMESPACES = Prerequisite(
    lambda: subprocess.run(["unshare", "--map-root-user", "--net", "true"]).returncode == 0,
    "user namespaces are not allowed")


def needs(*names):
    return frozenset(f"needs-{name}" for name in names)


def emulated(*options, provides=(), nics=4):
    return Machine((TESTS / "efa/run", "--build", ".", "--nics", nics, *options, "--"),
                   needs("efa", "eager", *provides), (EMULATOR,))


def stand_in_gpu(*options, provides=()):
    """Returns a machine with stand-in GPUs, and with emulated EFA devices if they are built."""
    efa = emulated(nics=2).command if HAS_EMULATOR else ()
    return Machine((TESTS / "gpu/run", "--build", ".", *options, "--", *efa), needs(*provides))


BEST_MODE = ("writes", "failover", "quick-start")
TCP = Machine((), needs("tcp", "eager", *BEST_MODE))
TCP_TAGGED = Machine(("env", "WEFT_PROTOCOL=tagged"), needs("tcp", "quick-start"))
TCP_LIBFABRIC_2 = Machine(("env", f"LD_LIBRARY_PATH={BUILDS}/libfabric2/lib",
                           f"OTHER_LIBFABRIC_DIR={SYSTEM_LIBFABRIC}"),
                          TCP.provides | needs("second-libfabric"))
P5 = emulated("--profile", "p5", provides=BEST_MODE)
P5EN = emulated("--profile", "p5en", provides=BEST_MODE)
# Only through verbs can the emulator always tell that a completion queue has overrun.
P5EN_VERBS = emulated("--profile", "p5en", "--direct-path", "no", provides=BEST_MODE)
P4D = emulated("--profile", "p4d")
P5_EFA_FABRIC = Machine(("env", "WEFT_FABRIC=efa", *P5.command), needs("efa", "eager", "writes"),
                        (EMULATOR,))
P5_LIBFABRIC_1_22 = emulated("--libfabric", BUILDS / "libfabric-1.22", provides=["writes"])
ISOLATED = Machine((TESTS / "tracing/isolate",))
ON_LOOPBACK = Machine(("env", "NCCL_SOCKET_IFNAME=lo", "FI_PROVIDER=tcp", "timeout", 300))
# Debian's libfabric takes 0.2 s to load, which adds up in tests that run `weft` many times and use
# no network. They get conda-forge's instead, if it is installed.
QUICK_LOAD = {"LD_LIBRARY_PATH": f"{BUILDS}/libfabric2/lib"}

BLACK_BOX = GoogleTest("tests/plugin/plugin_test")
TRANSPORT = GoogleTest("tests/plugin/transport_test")
BENCH = GoogleTest("tests/bench/bench_test")
SIMULATOR = GoogleTest("tests/sim/sim_test")
UNIT = GoogleTest("tests/unit/unit_test")
ABI = GoogleTest("tests/plugin/abi_test")
CUDA_DECLARATIONS = GoogleTest("tests/gpu/declarations_test")
SOAK = Command(SOURCE / "scripts/soak", "--seconds", 15, "./weft")
ALL_REDUCE = "./weft bench all-reduce -b 4 -e 2M -f 11 -n 2 -w 1".split()

# A test that needs EFA makes its own machine, and one that needs no network uses none, so neither
# would show anything new on a second machine.
ONCE_IS_ENOUGH = ("needs-efa", "no-network")

# hwloc's PCI plugin leaks, and GCC 12's leak check crashes on the thread-local storage of a library
# that was loaded at run time.
ASAN = {"HWLOC_PLUGINS_BLACKLIST": "hwloc_pci", "ASAN_OPTIONS": "intercept_tls_get_addr=0"}
NSIGHT = {"RIG": f"{BUILDS}/check"}


def gpu_suites(job, **options):
    program = GoogleTest("tests/gpu/gpu_test")
    return [Suite(job, job, "gpu", program, stand_in_gpu(), **options),
            Suite(job, job, "gpu-without-driver", program,
                  stand_in_gpu("--no-driver", provides=["no-driver"]),
                  any_of=("needs-no-driver",), **options),
            Suite(job, job, "accelerator", Command("tests/gpu/accelerator_check"),
                  Machine((TESTS / "gpu/run", "--build", ".", "--")), **options)]


def tracing_suites(compiler, variant):
    job, backends = f"{compiler}-{variant}", variant.replace("none", "").replace("+", " ")
    yield Suite(job, job, "tracing", Pytest("tracing/backend_test.py"), ISOLATED,
                environment={"BACKENDS": backends}, alone=True)
    if backends:
        counts = "tests/tracing/counts"  # backend_test.py writes this file.
        yield Suite(job, job, "counts-equal-the-plain-builds",
                    Command("diff", f"../{compiler}-none/{counts}", counts), alone=True)


def packaged_nccl(*versions):
    """Returns the prefix of the first of these releases that is installed, or None."""
    prefixes = [BUILDS / f"nccl-{version}" for version in versions]
    return next((prefix for prefix in prefixes if (prefix / "lib/libnccl.so.2").exists()), None)


def nccl_suite(job, name, script, prefix, *arguments,
               missing="this release of NCCL could not be had from Debian"):
    return Suite(job, "check", name, script(".", prefix, *arguments),
                 prerequisites=(Prerequisite(lambda: prefix, missing),), alone=True)


release_test = partial(Script, "nccl/release_test.sh")
command_test = partial(Script, "nccl/command_test.sh")
verdicts = partial(Command, TESTS / "nccl/verdicts.py")
archive_test = partial(Script, "nccl/archive_test.sh")

NEWEST_NCCL = packaged_nccl("2.29.7", "2.22.3")
NCCL_2_14 = BUILDS / "nccl-2.14.3"

SUITES = [
    Suite("matrix", "matrix", "layers", Pytest("layers_test.py"), alone=True),
    Suite("matrix", "matrix", "runner", Pytest("ci/runner_test.py"), alone=True),
    Suite("matrix", "matrix", "scripts", Pytest("ci/scripts_test.py"), alone=True),

    # `make check` runs the check job's suites, in whichever build it is called.
    Suite("check", "check", "weft-doctor", Pytest("operator/doctor_test.py")),
    Suite("check", "check", "weft-doctor-rates", Pytest("operator/doctor_rates_test.py"),
          prerequisites=(NAMESPACES,)),
    Suite("check", "check", "rendezvous", Pytest("operator/rendezvous_test.py"),
          prerequisites=(NAMESPACES,)),
    Suite("check", "check", "weft-stats", Pytest("operator/stats_test.py")),
    Suite("check", "check", "weft-stats-merge", Pytest("operator/stats_merge_test.py")),
    Suite("check", "check", "weft-top", Pytest("operator/top_test.py")),
    Suite("check", "check", "monitoring", Pytest("operator/monitoring_test.py")),
    Suite("check", "check", "weft-why", Pytest("operator/why_test.py")),
    Suite("check", "check", "names", Pytest("operator/names_test.py"), prerequisites=(NAMESPACES,)),
    Suite("check", "check", "weft-drill", Pytest("operator/drill_test.py")),
    Suite("check", "check", "weft", Pytest("operator/command_test.py")),
    Suite("check", "check", "drop-in", Pytest("operator/drop_in_test.py")),
    Suite("check", "check", "weft-tune", Pytest("tuner/command_test.py")),
    Suite("check", "check", "tuner", Pytest("tuner/library_test.py")),
    Suite("check", "check", "default-tables", Pytest("tuner/defaults_test.py")),
    Suite("check", "check", "weft-run", Pytest("operator/run_test.py")),
    Suite("check", "check", "interfaces", Pytest("operator/interfaces_test.py"),
          prerequisites=(NAMESPACES,)),
    Suite("check", "check", "weft-trace", Pytest("tracing/command_test.py")),
    Suite("check", "check", "weft-trace-causes", Pytest("tracing/causes_test.py"),
          environment=QUICK_LOAD),
    Suite("check", "check", "weft-trace-collectives", Pytest("tracing/collectives_test.py"),
          environment=QUICK_LOAD),
    Suite("check", "check", "weft-trace-page", Pytest("tracing/page_test.py"),
          environment=QUICK_LOAD),
    Suite("check", "check", "tracing", Pytest("tracing/backend_test.py"), ISOLATED,
          prerequisites=(NAMESPACES,)),
    Suite("check", "check", "mpich", Command(TESTS / "efa/mpich_test.sh"),
          prerequisites=(EMULATOR, MPICH, NAMESPACES)),
    Suite("check", "check", "sim", SIMULATOR),
    Suite("check", "check", "tcp", BLACK_BOX, TCP),
    Suite("check", "check", "transport", TRANSPORT, TCP),
    Suite("check", "check", "bench", BENCH),
    *gpu_suites("check"),
    Suite("check", "check", "emulator", GoogleTest("tests/efa/self_test/self_test"),
          emulated(nics=1), environment={"EFA_SOURCE_FOLDER": f"{TESTS}/efa"}),
    Suite("check", "check", "topology", GoogleTest("tests/topology/topology_test")),
    Suite("check", "check", "tuner-boundary", GoogleTest("tests/tuner/boundary_test")),
    Suite("check", "check", "unit", UNIT),
    Suite("check", "check", "abi", ABI),
    Suite("check", "check", "cuda-declarations", CUDA_DECLARATIONS),

    Suite("efa", "check", "p5", BLACK_BOX, P5, none_of=("no-network",)),
    Suite("efa", "check", "p5en-verbs", BLACK_BOX, P5EN_VERBS, any_of=("transfer", "abort"),
          none_of=("slow", *ONCE_IS_ENOUGH)),
    Suite("efa", "check", "transport", TRANSPORT, P5, none_of=("no-network",)),

    nccl_suite("nccl", "2.22.3", release_test, packaged_nccl("2.22.3")),
    nccl_suite("nccl", "2.29.7", release_test, packaged_nccl("2.29.7"),
               missing="NCCL 2.29.7 could not be had from Debian's unstable suite"),
    nccl_suite("nccl", "verdicts", verdicts, packaged_nccl("2.29.7"), "--trials=1", "--healthy=0",
               "--faults", "skip", "mismatch", "kill", "dead-path", "--by-log", "skip",
               missing="NCCL 2.29.7 could not be had from Debian's unstable suite"),
    nccl_suite("nccl", "nccl-run", command_test, NEWEST_NCCL),
    Suite("nccl", "check", "proxy-model", Pytest("model/proxy_test.py"),
          environment={"NCCL_PREFIX": f"{BUILDS}/nccl-2.29.7"}, alone=True,
          prerequisites=(VIRTUAL_TIME, Prerequisite(
              lambda: packaged_nccl("2.29.7"),
              "NCCL 2.29.7 could not be had from Debian's unstable suite"))),
    nccl_suite("nccl", "other", release_test, os.environ.get("OTHER_NCCL"),
               missing="NCCL 2.30.7 has no package that can run here, and OTHER_NCCL names no "
                       "build of it"),

    *(suite for compiler in ("gcc", "clang") for variant in ("none", "nvtx", "lttng", "nvtx+lttng")
      for suite in tracing_suites(compiler, variant)),

    Suite("efa-modes", "check", "p4d", BLACK_BOX, P4D, none_of=("slow", *ONCE_IS_ENOUGH)),
    Suite("efa-modes", "check", "p5-efa-fabric", BLACK_BOX, P5_EFA_FABRIC,
          any_of=("data-path", "one-sided"), none_of=("slow",)),
    Suite("efa-modes", "check", "tagged-on-tcp", BLACK_BOX, TCP_TAGGED, any_of=("data-path",)),
    Suite("efa-modes", "check", "p5en", BLACK_BOX, P5EN, any_of=("data-path",), none_of=("slow",)),

    Suite("libfabric", "check", "efa-1.22", BLACK_BOX, P5_LIBFABRIC_1_22,
          any_of=("efa-mode", "abort", "dead-peer")),
    Suite("libfabric", "check", "tcp-2", BLACK_BOX, TCP_LIBFABRIC_2,
          none_of=("slow", "no-network")),
    Suite("libfabric", "check", "bench-2", BENCH, TCP_LIBFABRIC_2, any_of=("data-path",)),
    # The tests load the plugin from the folder in which they run, which here is built for 1.22.
    Suite("libfabric", "headers-1.22", "on-older", GoogleTest(f"../check/{BLACK_BOX.path}"), TCP,
          any_of=("transfer", "abort"), none_of=("slow",),
          environment={"LD_LIBRARY_PATH": SYSTEM_LIBFABRIC}),

    Suite("nccl-2.14", "check", "2.14.3", release_test(".", NCCL_2_14), alone=True),
    Suite("bundle", "check", "bundle", Command(TESTS / "nccl/bundle_test.sh", ".", NCCL_2_14),
          alone=True),

    Suite("soak", "check", "tcp", SOAK),
    Suite("soak", "check", "p5", SOAK, P5),

    Suite("model", "check", "recorded-figures", Command(SOURCE / "scripts/compare", "--check"),
          environment={"BENCH_BUILD": f"{BUILDS}/check"}, alone=True),

    Suite("compare", "check", "rig", Pytest("model/rig_test.py"), alone=True),
    Suite("compare", "check", "compare", Pytest("peer/comparison_test.py"),
          environment={"BENCH_BUILD": f"{BUILDS}/check"}, alone=True),

    Suite("nsight", "gcc-nvtx", "cuda-13", Pytest("tracing/nsight_test.py"), ISOLATED,
          environment=NSIGHT, alone=True),
    Suite("nsight", "gcc-nvtx+lttng", "cuda-12",
          Pytest("tracing/nsight_test.py", "-m", "nvtx_headers"), ISOLATED, environment=NSIGHT,
          alone=True),
    nccl_suite("nsight", "nccl-run", command_test, NEWEST_NCCL, "under-nsys"),

    Suite("no-cuda", "no-cuda", "abi", ABI),
    Suite("no-cuda", "no-cuda", "cuda-declarations", CUDA_DECLARATIONS),
    Suite("no-cuda", "no-cuda", "all-reduce", Command(*ALL_REDUCE), ON_LOOPBACK),

    Suite("aarch64", "aarch64", "all-reduce",
          Command("qemu-aarch64", "-L", BUILDS / "arm64", *ALL_REDUCE), ON_LOOPBACK, alone=True),

    Suite("oldest", "oldest", "all-reduce", Command(*ALL_REDUCE), ON_LOOPBACK),
    Suite("oldest", "oldest", "weft-tune", Pytest("tuner/command_test.py")),
    Suite("oldest", "oldest", "help", Command("./weft", "run", "--", "./weft", "--help")),

    Suite("portable", "check", "glibc-2.28",
          Command(TESTS / "portable.sh", ARCHIVE, BUILDS / "portable-tools"), alone=True),
    nccl_suite("portable", "job-scripts", archive_test, NEWEST_NCCL, ARCHIVE,
               *sorted(BUILDS.glob("open-mpi-*"))),

    Suite("package", "release", "install",
          Command(TESTS / "install.sh", ".", *BUILDS.glob("libstdcxx-9/lib/libstdc++.so.6")),
          alone=True),
    Suite("package", "release", "packages", Script("packages.sh", *Path().glob("weft-*.tar.gz")),
          alone=True),

    Suite("fuzz", "fuzz", "wire",
          Command("./wire", "-seed=1", "-runs=500000", "-max_len=1100", "-len_control=0"),
          alone=True),

    Suite("asan", "asan", "sim", SIMULATOR, environment=ASAN | {"SIM_SEEDS": "25"}),
    Suite("asan", "asan", "tcp", BLACK_BOX, TCP, none_of=("slow",), environment=ASAN),
    *gpu_suites("asan", environment=ASAN),
    Suite("asan", "asan", "p5", BLACK_BOX, P5, any_of=("abort", "rail-loss", "efa-failure"),
          none_of=("p4d",), environment=ASAN),
    Suite("asan", "asan", "unit", UNIT, environment=ASAN),

    Suite("tsan", "tsan", "tcp", BLACK_BOX, TCP, none_of=("slow", "scale", "start-up")),
]
