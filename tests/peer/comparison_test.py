"""Tests of scripts/compare and scripts/instructions. BENCH_BUILD names the build."""
import json
import os
import random
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from commands import SOURCE, run

sys.path += [str(SOURCE / "scripts")]

from comparison import chart, counting, measures, model, modelled, recorded  # noqa: E402
from comparison import page, results, rig, rounds  # noqa: E402

WEFT = Path(os.environ["BENCH_BUILD"]) / "libnccl-net-weft.so"


def bars_in(svg):
    """The right end of each of a chart's bars, from the top row down."""
    return [float(group.find("{*}path").get("d").split()[4]) for group in svg.findall(".//{*}g")
            if group.get("id", "").startswith("bar-")]


def result(ours, target, more_is_better, measure="rate"):
    return results.Result(measure, "", more_is_better, "peer", target, ours, [1] * len(ours))


def test_intervals_are_the_textbook_order_statistics():
    for count, ranks in {6: (1, 6), 11: (2, 10), 15: (4, 12), 41: (14, 28)}.items():
        values = random.Random(count).sample(range(1, count + 1), count)
        assert results.median_interval(values) == ranks


def test_a_verdict_needs_the_whole_interval():
    ratios = [1, 2, 2, 2, 2, 3]
    assert ([result(ratios, goal, True).verdict for goal in (1, 2, 3.1, None)] ==
            ["met", "inconclusive", "missed", None])
    assert ([result(ratios, goal, False).verdict for goal in (3, 2, 0.9)] ==
            ["met", "inconclusive", "missed"])


def test_the_other_plugin_is_taken_at_its_best_setting_for_each_size():
    def rows(small, large):
        return [[{"bytes": 8, "time_us": small}, {"bytes": 4096, "time_us": large}]] * 6

    settings = [rig.Contender(name, None) for name in "ab"]
    runs = {"Weft": rows(1, 1), "a": rows(2, 8), "b": rows(3, 4)}
    found = rounds.compare("efa", measures.Comparison("t", measures.TIME, settings), "Weft", runs)
    assert ([(one.measure, one.against, one.ratio) for one in found] ==
            [("efa: t, 8 B", "a", 0.5), ("efa: t, 4 KiB", "b", 0.25)])


def test_the_chart_gives_better_a_shorter_bar_and_keeps_text_as_text():
    drawn = ElementTree.fromstring(chart.draw([
        result([2], 1, True, "<a> & $b$"), result([0.5], 1, False), result([2], 1, False)]))
    faster, cheaper, dearer = bars_in(drawn)
    assert faster == cheaper < dearer
    assert "<a> & $b$ / peer" in [text.text for text in drawn.findall(".//{*}text")]


def test_a_profile_gives_each_library_its_own_cost_and_shows_allocations():
    profile = ["ob=/p.so", "fn=isend", "1 10", "cob=/lib/libc.so.6", "cfn=malloc", "calls=4 0",
               "1 900", "cfn=helper", "calls=7 0", "1 50", "cob=/lib/libc.so.6",
               "cfn=__memcpy_avx", "calls=9 0", "1 70", "2 20", "", "ob=/lib/libfabric.so.1", "3 8"]
    assert (counting.read_profile([line + "\n" for line in profile], Path("/p.so"), 2) ==
            counting.Counts(own=15, libfabric=4, costly_calls=2))


def test_mistakes_in_the_arguments_are_named_at_once(scratch):
    compare = SOURCE / "scripts/compare"
    assert "is not a file" in run([compare, scratch / "absent.so"], 2)
    assert "from 6 to 999" in run([compare, WEFT, "--rounds", "5"], 2)
    assert "choose from" in run([compare, WEFT, "--only", "speed"], 2)
    assert "needs another plugin" in run([compare, "--only", "connect"], 2)
    assert "choose their own rows" in run([compare, WEFT, "--check"], 2)
    assert "--rounds" in run([compare, "--help"])
    assert "--docs needs the other plugin" in run([compare, "--docs"], 2)
    (scratch / "text.so").write_text("no library")
    assert "with assertions" in run([compare, "--record", "--plugin", scratch / "text.so"], 2)
    assert "peer failed on efa" in run([compare, scratch / "text.so", "--only", "connect",
                                        "--output", scratch], 2)


def test_weft_beside_itself_misses_the_target_for_memory(scratch):
    run([SOURCE / "scripts/compare", WEFT, "--rounds", "6", "--only", " Connect",
         "--output", scratch / "new folder"], 1)
    memory = json.loads((scratch / "new folder/comparison.json").read_text())["results"][-1]
    assert ((memory["unit"], memory["verdict"], len(memory["samples"]["weft"])) ==
            ("KiB", "missed", 6))
    assert 0.5 < memory["ratio"] < 2
    assert len(bars_in(ElementTree.parse(scratch / "new folder/comparison.svg"))) == 3


def test_weft_beside_itself_is_exactly_level_in_any_scenario(scratch):
    said = run([SOURCE / "scripts/compare", WEFT, "--scenario", "ring, ranks=3, bytes=1K",
                "--hardware", "P5en", "--cache", scratch / "cache", "--output", scratch])
    [row] = json.loads((scratch / "comparison.json").read_text())["results"]
    assert (row["measure"], row["ratio"]) == ("p5en: ring ranks=3 bytes=1K", 1)
    assert "modelled" in said and len(list((scratch / "cache").iterdir())) == 1


class FixedModel:
    """Stands in for a model.Model, with a time for each run from a function."""

    def __init__(self, time_of):
        self.time_of, self.figures = time_of, {}

    def measure(self, runs):
        self.figures |= {one: {"us": self.time_of(one)} for one in runs}


def test_the_summaries_cover_the_fourteen_collectives_and_the_peer_keeps_its_defaults():
    slow = modelled.COLLECTIVES[3].run
    weft = FixedModel(lambda one: 99 if one.settings else 2**14 if one == slow else 1)
    peer = FixedModel(lambda one: 4)
    *rows, mean, worst = modelled.evaluate(modelled.rows_of("model", "p5"), weft, peer)
    assert (len(rows), mean.ratio, mean.verdict) == (15, pytest.approx(0.5), "met")
    assert (worst.ratio, worst.verdict) == (2**12, "missed")
    assert all(one == model.Run(one.scenario) for one in peer.figures)


def test_a_regression_is_a_rise_beyond_the_allowance_for_the_compiler(scratch):
    def figures(time, count):
        times = [results.Result(f"time {i}", "us", False, "", None, [100 * time(i)], [])
                 for i in range(10)]
        return times + [results.Result(name, "instr", False, "", None, [count], [])
                        for name in ("a, own", "a, all")]

    def found(time, count, plugin=WEFT):
        return list(recorded.regressions(figures(time, count), plugin, scratch / "record"))

    recorded.record(figures(lambda i: 1, 1000), WEFT, scratch / "record")
    assert found(lambda i: 1.05 if i == 3 else 1, 1020) == found(lambda i: 0.5, 500) == []
    assert found(lambda i: 1.1 if i == 3 else 1, 1100) == [
        "time 3 has risen from 100 to 110 us", "a, own has risen from 1000 to 1100 instr"]
    assert found(lambda i: 1.04, 1000) == ["the geometric mean of the times has risen by 4.0%"]
    (scratch / "other.so").write_bytes(b"GCC: (Other) 99.1.0\0")
    assert found(lambda i: 1, 1100, scratch / "other.so") == []
    assert len(found(lambda i: 1, 1300, scratch / "other.so")) == 2


def test_the_check_fails_for_a_figure_that_has_risen(scratch):
    record = json.loads(recorded.FILE.read_text())
    record["figures"]["p5: ring of 2, LL, 64 B"] *= 0.8
    (scratch / "record").write_text(json.dumps(record))
    said = run([SOURCE / "scripts/compare", "--check", scratch / "record"], 1)
    assert "regression: p5: ring of 2, LL, 64 B has risen" in said


def test_the_page_has_a_table_for_each_group_and_only_those_that_ran_are_rewritten():
    before = page.FILE.read_text()
    groups = [group for table in page.TABLE.finditer(before) for group in table[2].split()]
    assert sorted(groups) == sorted([*modelled.GROUPS, *measures.GROUPS])

    late = modelled.evaluate(modelled.LATE[:1], FixedModel(lambda one: 1234),
                             FixedModel(lambda one: 20))
    after = page.with_tables(before, {"late": late})
    assert ([line for line in after.splitlines() if line not in before.splitlines()] ==
            ["| Late receiver, LL, 64 B | 1,234 µs | 20.0 µs | 61.70 |"])
    assert after.count("| Late receiver, ") == 1 and page.charted({"late": late}) == []


def test_weft_neither_allocates_nor_enters_the_kernel_for_a_message():
    lines = run([SOURCE / "scripts/instructions"]).splitlines()[1:]
    *transfers, connecting = (float(line[22:].split()[3]) for line in lines)
    assert transfers == [0] * len(counting.TRAFFIC)
    assert connecting > 1, "the count does not see allocations"
