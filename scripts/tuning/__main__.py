"""Writes the tuner's default tables, or checks them, by querying aws-ofi-nccl's tuner.

The tuner is only called through NCCL's interface, and needs no GPU and no EFA. Either command takes
a few minutes. See docs/tuner.md.
"""
import argparse
import multiprocessing
import os
import sys
from collections import Counter
from pathlib import Path

from .compare import CHUNKS, GRID, RANDOM, compare
from .table import table_of
from .tuner import Tuner

FOLDER = Path(__file__).resolve().parents[2] / "src/tuner/defaults"
# The instance types that each table is for. src/topology/instance.cpp has the same pairs.
TABLES = {"p5": ("p5.48xlarge", "p5e.48xlarge"), "p5en": ("p5en.48xlarge",),
          "p6-b200": ("p6-b200.48xlarge",), "p6-b300": ("p6-b300.48xlarge",)}
# On this type, both tuners must leave every choice to NCCL.
UNTUNED = "p4d.24xlarge"
# aws-ofi-nccl tunes only where hwloc shows an EFA NIC, so hwloc is given this machine.
SETS = 'os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"'
MACHINE = f"""<?xml version="1.0" encoding="UTF-8"?>
<topology version="2.0">
<object type="Machine" {SETS}>
<object type="NUMANode" {SETS}/>
<object type="PU" {SETS}/>
<object type="Bridge" bridge_type="0-1" bridge_pci="0000:[00-00]">
<object type="PCIDev" pci_busid="0000:00:01.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00"/>
</object>
</object>
</topology>
"""


def load(path: Path, instance_type: str) -> Tuner:
    for name in [name for name in os.environ if name.startswith(("NCCL_", "OFI_NCCL_", "WEFT_"))]:
        del os.environ[name]
    machine = os.memfd_create("machine.xml")
    os.write(machine, MACHINE.encode())
    os.environ.update(HWLOC_XMLFILE=f"/proc/self/fd/{machine}",
                      OFI_NCCL_FORCE_PRODUCT_NAME=instance_type)
    return Tuner(str(path.resolve()))


def write_table(name: str, theirs: Path, release: str) -> None:
    text = table_of(load(theirs, TABLES[name][0]), " and ".join(TABLES[name]), release)
    if "/node" not in text:
        raise RuntimeError(
            f"{theirs} has no tuning for {name}; build it with --enable-platform-aws")
    (FOLDER / f"{name}.csv").write_text(text)
    print(f"{name}.csv: {text.count('/node')} rules")


def compare_type(instance_type: str, theirs: Path, ours: Path) -> Counter[tuple[str, bool]]:
    return compare(load(theirs, instance_type), load(ours, instance_type), instance_type)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/default-tables", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    write = commands.add_parser("write", help="write the files in src/tuner/defaults")
    check = commands.add_parser("compare", help="count the answers on which the tuners agree")
    for command in (write, check):
        command.add_argument("theirs", type=Path, help="aws-ofi-nccl's libnccl-tuner-ofi.so")
    write.add_argument("release", help="that library's release, such as 1.21.1, for the credit")
    check.add_argument("ours", type=Path, help="Weft's libnccl-tuner-weft.so")
    arguments = parser.parse_args()

    # A tuner reads the instance type once, so each task has a process of its own.
    with multiprocessing.Pool(maxtasksperchild=1) as pool:
        try:
            if arguments.command == "write":
                pool.starmap(write_table, [(name, arguments.theirs, arguments.release)
                                           for name in TABLES], chunksize=1)
                return 0
            types = [*(name for names in TABLES.values() for name in names), UNTUNED]
            counts = sum(pool.starmap(compare_type, [(name, arguments.theirs, arguments.ours)
                                                     for name in types], chunksize=1),
                         Counter[tuple[str, bool]]())
        except (OSError, RuntimeError, ValueError) as error:
            parser.exit(2, f"{parser.prog}: {error}\n")
    for kind in (GRID, RANDOM, CHUNKS):
        print(f"{counts[kind, True]:,} of {counts[kind, True] + counts[kind, False]:,} answers "
              f"are equal {kind}")
    return 1 if counts[GRID, False] else 0


if __name__ == "__main__":
    sys.exit(main())
