"""The command lines of scripts/compare and scripts/instructions."""

import argparse
import json
import os
import sys
from pathlib import Path
from subprocess import SubprocessError
from typing import Optional

from . import counting, measures, modelled, recorded, rounds
from .model import HARDWARE, Model
from .results import FEWEST_ROUNDS, HEADING, Result
from .rig import Rig, RunFailed

GROUPS = [*modelled.GROUPS, *measures.GROUPS]


def library(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file; give the path of a plugin")
    return Path(text).resolve()


def round_count(text: str) -> int:
    if not (text.strip().isdecimal() and FEWEST_ROUNDS <= int(text) <= 999):
        raise argparse.ArgumentTypeError(f"must be from {FEWEST_ROUNDS} to 999")
    return int(text)


def name(text: str) -> str:
    return text.strip().lower()


def scenario(text: str) -> str:
    if not (words := text.replace(",", " ").split()):
        raise argparse.ArgumentTypeError("is empty; give one such as 'ring ranks=4 protocol=LL'")
    return " ".join(words)


def choose_groups(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Fills in `arguments.only`, and refuses options that do not go together."""
    if arguments.check or arguments.record:
        choices = [arguments.peer, arguments.only, arguments.scenario, arguments.set]
        if any(choices) or arguments.hardware != "p5":
            parser.error("--check and --record take no other plugin, and choose their own rows")
        arguments.only = recorded.GROUPS
    elif not arguments.only:
        arguments.only = [] if arguments.scenario else GROUPS if arguments.peer else modelled.GROUPS
    for group in arguments.only:
        if group in measures.GROUPS and not arguments.peer:
            parser.error(f"--only {group} needs another plugin to compare with")


def run_model(arguments: argparse.Namespace, build: Path, plugin: Path) -> list[Result]:
    rows = modelled.rows_of(arguments.only, arguments.hardware)
    for text in arguments.scenario:
        rows += modelled.rows_for(text, arguments.hardware)
    # The recorded figures are those of the default settings, whatever the caller has set.
    defaults = arguments.check or arguments.record
    weft = Model(build, plugin, () if defaults else ("WEFT_", "NCCL_"), arguments.set)
    peer = arguments.peer and Model(build, arguments.peer, ("OFI_", "NCCL_"), arguments.set,
                                    arguments.cache)
    return modelled.evaluate(rows, weft, peer)


def compare(arguments: argparse.Namespace) -> int:
    build = Path(os.environ["BENCH_BUILD"]).resolve()
    plugin = arguments.plugin or build / "libnccl-net-weft.so"
    results = run_model(arguments, build, plugin)
    costly_calls = None
    if set(arguments.only) & set(measures.GROUPS):
        rig = Rig(plugin)
        chosen = [one for one in measures.workloads(arguments.peer) if one.group in arguments.only]
        results += rounds.timed(rig, chosen, arguments.rounds)
        if "instructions" in arguments.only:
            counts, costly_calls = rounds.counted(rig, arguments.peer)
            results += counts

    print(HEADING, *(result.as_line() for result in results), sep="\n")
    if costly_calls is not None:
        print(f"# Weft's allocations and system calls for each message: {costly_calls:g}")
    if arguments.record:
        recorded.record(results, plugin, arguments.record)
        return 0
    if arguments.check:
        found = list(recorded.regressions(results, plugin, arguments.check))
        for line in found:
            print(f"regression: {line}")
        print("# If that is meant, run scripts/compare --record" if found else "# No regression")
        return int(bool(found))
    save(arguments, results, costly_calls)
    return int(bool(costly_calls) or any(result.verdict == "missed" for result in results))


def save(arguments: argparse.Namespace, results: list[Result],
         costly_calls: Optional[float]) -> None:
    # Imported here so that --help and scripts/instructions work without matplotlib.
    from . import chart

    arguments.output.mkdir(parents=True, exist_ok=True)
    document = {"peer": arguments.peer and str(arguments.peer), "rounds": arguments.rounds,
                "allocations_and_system_calls": costly_calls,
                "results": [result.as_json() for result in results]}
    (arguments.output / "comparison.json").write_text(json.dumps(document, indent=1) + "\n")
    if arguments.peer:
        (arguments.output / "comparison.svg").write_text(chart.draw(results), encoding="utf-8")


def instructions(arguments: argparse.Namespace) -> int:
    rig = Rig()
    print(f"{'# traffic':<22} {'own':>7} {'ratio':>6} {'libfabric':>9} {'calls':>6}  plugin")
    for traffic in [*counting.TRAFFIC, counting.CONNECT]:
        baseline = None
        for plugin in arguments.plugins or [rig.weft.plugin]:
            counts = counting.count(rig, measures.peer_settings(plugin, "efa")[0], traffic)
            baseline = baseline or counts.own
            print(f"{traffic.name:<22} {counts.own:7.0f} {counts.own / baseline:6.3f} "
                  f"{counts.libfabric:9.0f} {counts.costly_calls:6g}  {plugin}", flush=True)
    return 0


def parser_for(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"scripts/{command}")
    # emulated_bench.sh passes this option to validate the arguments before it builds anything.
    parser.add_argument("--only-parse", action="store_true", help=argparse.SUPPRESS)
    if command == "instructions":
        parser.description = (
            "Counts the instructions that each plugin runs for a message, at both ends together, "
            "on four emulated rails. Ratios are to the first. `calls` are allocations and system "
            "calls.")
        parser.add_argument("plugins", metavar="PLUGIN.so", type=library, nargs="*",
                            help="this tree's, if none is given")
        parser.set_defaults(run=instructions)
        return parser
    parser.description = ("Compares Weft with another plugin: in virtual time on a model of EFA, "
                          "and by the clock on TCP. See docs/performance.md.")
    parser.epilog = ("The exit status is 1 if a target was missed or a figure has regressed, and 2 "
                     "if it could not run.")
    parser.add_argument("peer", metavar="PEER.so", type=library, nargs="?",
                        help="the other plugin; without one, Weft runs alone on the model")
    parser.add_argument("--plugin", metavar="WEFT.so", type=library,
                        help="the build of Weft to measure (this tree's)")
    parser.add_argument("--only", metavar="GROUP", action="append", choices=GROUPS, type=name,
                        help=f"may be repeated: {', '.join(GROUPS)}")
    parser.add_argument("--scenario", metavar="TEXT", action="append", type=scenario, default=[],
                        help="may be repeated: a scenario for the model, such as "
                             "'ring ranks=6 protocol=LL128 bytes=48K'")
    parser.add_argument("--hardware", metavar="NAME", choices=HARDWARE, type=name, default="p5",
                        help=f"what to model: {', '.join(HARDWARE)} (p5)")
    parser.add_argument("--set", metavar="NAME=VALUE", action="append", default=[],
                        help="may be repeated: a parameter of the model, such as hop=12000")
    parser.add_argument("--cache", metavar="FOLDER", type=Path,
                        help="keeps the other plugin's modelled figures for later runs")
    parser.add_argument("--rounds", metavar="N", type=round_count, default=15,
                        help="runs of each contender, where the clock measures (15)")
    parser.add_argument("--output", metavar="FOLDER", type=Path, default=Path("."),
                        help="for comparison.json and comparison.svg (this one)")
    own = parser.add_mutually_exclusive_group()
    own.add_argument("--check", metavar="FILE", type=Path, nargs="?", const=recorded.FILE,
                     help="fails if Weft is worse than its recorded figures "
                          "(tests/model/recorded.json)")
    own.add_argument("--record", metavar="FILE", type=Path, nargs="?", const=recorded.FILE,
                     help="records those figures again")
    parser.set_defaults(run=compare)
    return parser


def main() -> int:
    parser = parser_for(sys.argv[1])
    arguments = parser.parse_args(sys.argv[2:])
    if arguments.run is compare:
        choose_groups(arguments, parser)
    try:
        return 0 if arguments.only_parse else int(arguments.run(arguments))
    except (RunFailed, OSError, ValueError, ArithmeticError, ImportError, SubprocessError) as error:
        print(f"{parser.prog}: {error}", file=sys.stderr)
        return 2


sys.exit(main())
