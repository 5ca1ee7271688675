"""The command lines of scripts/compare and scripts/instructions."""

import argparse
import json
import os
import sys
from pathlib import Path
from subprocess import SubprocessError
from typing import Optional

from . import counting, measures, modelled, page, recorded, rounds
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


def weft_plugin(arguments: argparse.Namespace) -> Path:
    return Path(arguments.plugin or Path(os.environ.get("BENCH_BUILD", "")) / "libnccl-net-weft.so")


def choose_groups(arguments: argparse.Namespace, parser: argparse.ArgumentParser) -> None:
    """Fills in `arguments.only`, and refuses options that do not go together."""
    changes_model = arguments.scenario or arguments.set or arguments.hardware != "p5"
    if arguments.check or arguments.record:
        if arguments.peer or arguments.only or changes_model:
            parser.error("--check and --record take no other plugin, and choose their own rows")
        if not recorded.is_built_like_ci(weft_plugin(arguments)):
            parser.error("the recorded figures are those of a build with assertions; make one with "
                         "`scripts/test model`, and set BENCH_BUILD=build/check")
        arguments.only = []
    elif arguments.docs and (changes_model or not arguments.peer):
        parser.error("--docs needs the other plugin, and takes no --scenario, --set or --hardware")
    elif not arguments.only:
        arguments.only = [] if arguments.scenario else GROUPS if arguments.peer else modelled.GROUPS
    for group in arguments.only:
        if group in measures.GROUPS and not arguments.peer:
            parser.error(f"--only {group} needs another plugin to compare with")


def run_model(arguments: argparse.Namespace, plugin: Path) -> dict[str, list[Result]]:
    """Returns the results of each modelled group."""
    rows = {group: modelled.rows_of(group, arguments.hardware)
            for group in modelled.GROUPS if group in arguments.only}
    rows |= {text: modelled.rows_for(text, arguments.hardware) for text in arguments.scenario}
    if arguments.check or arguments.record:
        rows = {"recorded": recorded.ROWS}
    # Figures that are kept are those of the default settings, whatever the caller has set.
    kept = arguments.check or arguments.record or arguments.docs
    build = Path(os.environ["BENCH_BUILD"]).resolve()
    weft = Model(build, plugin, () if kept else ("WEFT_", "NCCL_"), arguments.set)
    peer = arguments.peer and Model(build, arguments.peer, () if kept else ("OFI_", "NCCL_"),
                                    arguments.set, arguments.cache)
    return {group: modelled.evaluate(its_rows, weft, peer) for group, its_rows in rows.items()}


def compare(arguments: argparse.Namespace) -> int:
    plugin = weft_plugin(arguments).resolve()
    by_group = run_model(arguments, plugin)
    costly_calls = None
    if groups := [group for group in measures.GROUPS if group in arguments.only]:
        rig = Rig(plugin)
        for group in groups:
            if group == "instructions":
                by_group[group], costly_calls = rounds.counted(rig, arguments.peer)
            else:
                chosen = [one for one in measures.workloads(arguments.peer) if one.group == group]
                by_group[group] = list(rounds.timed(rig, chosen, arguments.rounds))
    results = [result for its_results in by_group.values() for result in its_results]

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
        print("# If that is meant, run: BENCH_BUILD=build/check scripts/compare --record" if found
              else "# No regression")
        return int(bool(found))
    if arguments.docs:
        update_page(arguments.docs, by_group)
    else:
        save(arguments, results, costly_calls)
    return int(bool(costly_calls) or any(result.verdict == "missed" for result in results))


def draw(results: list[Result], folder: Path) -> None:
    # Imported here so that --help and scripts/instructions work without matplotlib.
    from . import chart

    (folder / "comparison.svg").write_text(chart.draw(results), encoding="utf-8")


def update_page(file: Path, by_group: page.ByGroup) -> None:
    file.write_text(page.with_tables(file.read_text("utf-8"), by_group), "utf-8")
    if results := page.charted(by_group):
        draw(results, file.parent)


def save(arguments: argparse.Namespace, results: list[Result],
         costly_calls: Optional[float]) -> None:
    arguments.output.mkdir(parents=True, exist_ok=True)
    document = {"peer": arguments.peer and str(arguments.peer), "rounds": arguments.rounds,
                "allocations_and_system_calls": costly_calls,
                "results": [result.as_json() for result in results]}
    (arguments.output / "comparison.json").write_text(json.dumps(document, indent=1) + "\n")
    if arguments.peer:
        draw(results, arguments.output)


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
    own.add_argument("--docs", metavar="FILE", type=Path, nargs="?", const=page.FILE,
                     help="writes the results into the tables and the chart of "
                          "docs/performance.md, and not into --output")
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
