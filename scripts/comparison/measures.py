"""The workloads that scripts/compare runs, with the baselines and the target of each."""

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


RATE = Figure("k/s", True, lambda row: row["messages_per_s"] / 1e3)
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


GROUPS = ["rate", "latency", "bandwidth", "put", "collectives", "connect", "connections",
          "instructions"]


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


def workloads(peer_path: Path, weft: Contender) -> list[Workload]:
    peer = {transport: peer_settings(peer_path, transport) for transport in ("efa", "tcp")}
    libfabric = [Contender("libfabric", None)]
    found = []

    def add(group: str, transport: str, flags: str, *comparisons: Comparison) -> None:
        found.append(Workload(group, transport, flags, list(comparisons)))

    small = "rate -b 8 -e 4K -f 8"
    for title, flags, target in [
        ("rate", "-n 20000 -w 2000", 2.0),
        ("rate on 16", "--connections 16 -n 1500 -w 150", 2.0),
        ("rate on 16, grouped", "--connections 16 --group 8 -n 200 -w 20", None),
    ]:
        add("rate", "efa", f"{small} {flags}", Comparison(title, RATE, peer["efa"], target),
            *([Comparison(title, RATE, libfabric)] if target else []))

    for transport, of_peer, of_libfabric in [("efa", 0.8, None), ("tcp", None, 1.1)]:
        add("latency", transport, "latency -b 8 -e 4K -f 512 -n 5000 -w 500",
            Comparison("latency", TIME, peer[transport], of_peer),
            Comparison("latency", TIME, libfabric, of_libfabric))

    for transport in peer:
        for size, count in [("512K", 800), ("4M", 80), ("64M", 8)]:
            add("bandwidth", transport, f"bandwidth -b {size} -e {size} -n {count} -w 8",
                Comparison("bandwidth", BANDWIDTH, libfabric, 0.97))

    add("put", "efa", "put -b 8 -e 4K -f 512 -n 40000 -w 4000",
        Comparison("puts with a signal", RATE, peer["efa"][:1], 1.5),
        Comparison("puts with a signal", RATE, libfabric, 0.8))

    for transport in peer:
        for mode in ("all-reduce", "all-to-all"):
            for flags in ("-b 8 -e 32K -n 500 -w 50", "-b 256K -e 2M -n 30 -w 4",
                          "-b 16M -e 128M -n 1 -w 1"):
                # Large transfers are never eager, so the run without eager sends is skipped.
                settings = peer[transport][:1] if transport == "efa" and "M" in flags else None
                add("collectives", transport, f"{mode} -f 8 {flags}",
                    Comparison(mode, COLLECTIVE, settings or peer[transport], 1.0))

    add("connect", "efa", "connect --connections 1024",
        Comparison("opening 1,024 each way", OPENING, peer["efa"], 0.25),
        Comparison("memory a pair, with the first", MEMORY, peer["efa"]))
    add("connect", "efa", "connect --connections 1024 --idle 1",
        Comparison("memory for each further pair", MEMORY, peer["efa"], 0.1))

    ten = [Contender("Weft on 10", weft.plugin, flags="rate -e 8 --connections 10 -n 25000")]
    add("connections", "efa", "rate -e 8 --connections 10 --idle 9990 -n 25000",
        Comparison("10,000 open, 10 in use", TIME, ten, 1.1))
    add("connections", "efa", "rate -e 8 --connections 10000 -n 24 -w 8",
        Comparison("10,000 open, all in use", TIME, ten, 1.1))
    return found
