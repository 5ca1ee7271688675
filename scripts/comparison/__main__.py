"""The command lines of scripts/compare and scripts/instructions."""

import argparse
import json
import sys
from pathlib import Path
from subprocess import SubprocessError

from . import counting, rounds
from .measures import GROUPS, peer_settings, workloads
from .results import FEWEST_ROUNDS, HEADING
from .rig import Rig, RunFailed


def library(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file; give the path of a plugin")
    return Path(text).resolve()


def round_count(text: str) -> int:
    if not (text.strip().isdecimal() and FEWEST_ROUNDS <= int(text) <= 999):
        raise argparse.ArgumentTypeError(f"must be from {FEWEST_ROUNDS} to 999")
    return int(text)


def compare(arguments: argparse.Namespace) -> int:
    rig, groups = Rig(), arguments.only or GROUPS
    # Imported here so that --help and scripts/instructions work without matplotlib.
    from . import chart

    arguments.output.mkdir(parents=True, exist_ok=True)
    chosen = [one for one in workloads(arguments.peer, rig.weft) if one.group in groups]
    results = list(rounds.timed(rig, chosen, arguments.rounds))
    costly_calls = None
    if "instructions" in groups:
        counts, costly_calls = rounds.counted(rig, arguments.peer)
        results += counts

    print(HEADING, *(result.as_line() for result in results), sep="\n")
    if costly_calls is not None:
        print(f"# Weft's allocations and system calls for each message: {costly_calls:g}")
    document = {"peer": str(arguments.peer), "rounds": arguments.rounds,
                "allocations_and_system_calls": costly_calls,
                "results": [result.as_json() for result in results]}
    (arguments.output / "comparison.json").write_text(json.dumps(document, indent=1) + "\n")
    (arguments.output / "comparison.svg").write_text(chart.draw(results), encoding="utf-8")
    return int(bool(costly_calls) or any(result.verdict == "missed" for result in results))


def instructions(arguments: argparse.Namespace) -> int:
    rig = Rig()
    print(f"{'# traffic':<22} {'own':>7} {'ratio':>6} {'libfabric':>9} {'calls':>6}  plugin")
    for traffic in [*counting.TRAFFIC, counting.CONNECT]:
        baseline = None
        for plugin in arguments.plugins or [rig.weft.plugin]:
            counts = counting.count(rig, peer_settings(plugin, "efa")[0], traffic)
            baseline = baseline or counts.own
            print(f"{traffic.name:<22} {counts.own:7.0f} {counts.own / baseline:6.3f} "
                  f"{counts.libfabric:9.0f} {counts.costly_calls:6g}  {plugin}", flush=True)
    return 0


def parser_for(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/{command}")
    # emulated_bench.sh passes --check-only to validate the arguments before it builds anything.
    parser.add_argument("--check-only", action="store_true", help=argparse.SUPPRESS)
    if command == "instructions":
        parser.description = (
            "Counts the instructions that each plugin runs for a message, at both ends together, "
            "on four emulated rails. Ratios are to the first. `calls` are allocations and system "
            "calls.")
        parser.add_argument("plugins", metavar="PLUGIN.so", type=library, nargs="*",
                            help="this tree's, if none is given")
        parser.set_defaults(run=instructions)
        return parser
    parser.description = "Measures Weft beside another plugin and bare libfabric, interleaved."
    parser.epilog = "The exit status is 1 if a target was missed, and 2 if it could not run."
    parser.add_argument("peer", metavar="PEER.so", type=library, help="the other plugin")
    parser.add_argument("--rounds", metavar="N", type=round_count, default=15,
                        help="runs of each contender (15)")
    parser.add_argument("--only", metavar="GROUP", action="append", choices=GROUPS,
                        type=lambda text: text.strip().lower(),
                        help=f"may be repeated: {', '.join(GROUPS)}")
    parser.add_argument("--output", metavar="FOLDER", type=Path, default=Path("."),
                        help="for comparison.json and comparison.svg (this one)")
    parser.set_defaults(run=compare)
    return parser


def main() -> int:
    parser = parser_for(sys.argv[1])
    arguments = parser.parse_args(sys.argv[2:])
    try:
        return 0 if arguments.check_only else int(arguments.run(arguments))
    except (RunFailed, OSError, ValueError, ArithmeticError, ImportError, SubprocessError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2


sys.exit(main())
