"""Tests of scripts/compare and scripts/instructions. BENCH_BUILD names the build."""
import json
import os
import random
import sys
from pathlib import Path
from xml.etree import ElementTree

from commands import SOURCE, run

sys.path += [str(SOURCE / "scripts")]

from comparison import chart, counting, measures, results, rig, rounds  # noqa: E402

WEFT = Path(os.environ["BENCH_BUILD"]) / "libnccl-net-weft.so"


def medians_in(svg):
    """The markers of a chart's medians, from the top row down."""
    return [group.find(".//{*}use") for group in svg.findall(".//{*}g")
            if group.get("id", "").startswith("median-")]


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


def test_the_chart_puts_better_to_the_right_and_keeps_text_as_text():
    drawn = ElementTree.fromstring(chart.draw([
        result([2], 1, True, "<a> & $b$"), result([0.5], 1, False), result([2], 1, False)]))
    faster, cheaper, dearer = (float(dot.get("x")) for dot in medians_in(drawn))
    assert faster == cheaper > dearer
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
    assert "--rounds" in run([compare, "--help"])
    (scratch / "text.so").write_text("no library")
    assert "peer failed on efa" in run([compare, scratch / "text.so", "--only", "connect",
                                        "--output", scratch], 2)


def test_weft_beside_itself_misses_the_target_for_memory(scratch):
    run([SOURCE / "scripts/compare", WEFT, "--rounds", "6", "--only", " Connect",
         "--output", scratch / "new folder"], 1)
    memory = json.loads((scratch / "new folder/comparison.json").read_text())["results"][-1]
    assert ((memory["unit"], memory["verdict"], len(memory["samples"]["weft"])) ==
            ("KiB", "missed", 6))
    assert 0.5 < memory["ratio"] < 2
    assert len(medians_in(ElementTree.parse(scratch / "new folder/comparison.svg"))) == 3


def test_weft_neither_allocates_nor_enters_the_kernel_for_a_message():
    lines = run([SOURCE / "scripts/instructions"]).splitlines()[1:]
    *transfers, connecting = (float(line[22:].split()[3]) for line in lines)
    assert transfers == [0] * len(counting.TRAFFIC)
    assert connecting > 1, "the count does not see allocations"
