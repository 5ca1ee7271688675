"""The workloads that scripts/compare times by the clock, with the baselines and target of each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Callable, Optional

from .rig import Contender

Row = dict[str, Any]


@dataclass(frozen=True)
class Figure:
    """A quantity to compare, and how to read it from a row of `weft bench --json`."""

    unit: str
    more_is_better: bool
    read: Callable[[Row], Any]


TIME = Figure("us", False, lambda row: row["time_us"])
BANDWIDTH = Figure("GB/s", True, lambda row: row["gb_per_s"])
COLLECTIVE = Figure(
    "us", False, lambda row: (row["out_of_place"]["time_us"] + row["in_place"]["time_us"]) / 2
)
OPENING = Figure("ms", False, lambda row: row["time_ms"])
MEMORY = Figure("KiB", False, lambda row: row["kib_per_pair"])


@dataclass(frozen=True)
class Comparison:
    title: str
    figure: Figure
    baselines: list[Contender]  # Weft is compared with the baseline that has the best median.
    target: Optional[float] = None


@dataclass(frozen=True)
class Workload:
    group: str
    transport: str
    flags: str
    comparisons: list[Comparison]


GROUPS = ["latency", "bandwidth", "collectives", "connect", "instructions"]


def peer_settings(peer: Path, transport: str) -> list[Contender]:
    """The settings under which the other plugin is measured, with the default first.

    The variables are aws-ofi-nccl's, and any other plugin ignores them.
    """
    rdma = {"OFI_NCCL_PROTOCOL": "RDMA"}
    if transport == "efa":
        return [
            Contender("peer", peer, rdma),
            Contender("peer, no eager", peer, {**rdma, "OFI_NCCL_EAGER_MAX_SIZE": "-1"}),
        ]
    return [
        Contender("peer, SENDRECV", peer, {"OFI_NCCL_PROTOCOL": "SENDRECV"}),
        Contender("peer, RDMA", peer,
                  {**rdma, "OFI_NCCL_PROGRESS_MODEL": "MANUAL", "PEER_PCI_BUS": "13"}),
    ]


def workloads(peer_path: Path) -> list[Workload]:
    peer = {transport: peer_settings(peer_path, transport) for transport in ("efa", "tcp")}
    libfabric = [Contender("libfabric", None)]
    found = []

    def add(group: str, transport: str, flags: str, *comparisons: Comparison) -> None:
        found.append(Workload(group, transport, flags, list(comparisons)))

    add("latency", "tcp", "latency -b 8 -e 4K -f 512 -n 5000 -w 500",
        Comparison("latency", TIME, peer["tcp"]), Comparison("latency", TIME, libfabric))

    for size, count in [("512K", 800), ("4M", 80), ("64M", 8)]:
        add("bandwidth", "tcp", f"bandwidth -b {size} -e {size} -n {count} -w 8",
            Comparison("bandwidth", BANDWIDTH, libfabric, 0.97))

    for mode in ("all-reduce", "all-to-all"):
        for flags in ("-b 8 -e 32K -n 500 -w 50", "-b 256K -e 2M -n 30 -w 4",
                      "-b 16M -e 128M -n 1 -w 1"):
            add("collectives", "tcp", f"{mode} -f 8 {flags}",
                Comparison(mode, COLLECTIVE, peer["tcp"]))

    add("connect", "efa", "connect --connections 1024",
        Comparison("opening 1,024 each way", OPENING, peer["efa"], 0.25),
        Comparison("memory a pair, with the first", MEMORY, peer["efa"]))
    add("connect", "efa", "connect --connections 1024 --idle 1",
        Comparison("memory for each further pair", MEMORY, peer["efa"], 0.1))
    return found
