"""Tests of the built tuner, called as NCCL calls it."""
import math
import os
import random
import re
from unittest.mock import patch

from commands import run
from host import CHOICES, COLLECTIVES, VERSIONS, Communicator, Refused

HEADER = ("collective_type,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,"
          "numPipeOps,regBuff")
RULE = "allreduce,0,65536,tree,ll,-1,-1,-1"
INVALID_USAGE = 5


def write(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


def refusal(table, version=6):
    try:
        Communicator(table, version)
    except Refused as refused:
        result, warning = refused.args
        assert result == INVALID_USAGE
        return warning
    raise AssertionError(f"{table} was accepted")


def test_the_first_rule_that_fits_wins_in_every_version(scratch):
    table = write(scratch / "t", "allreduce,0,1G,ring,ll,-1,4,-1", "allreduce,0,1G,ring,ll,-1,2,8",
                  "allreduce,1K,64K,tree,ll,4,2,16", "allreduce,1K,-1,ring,simple,-1,-1,-1")
    for version in VERSIONS:
        with Communicator(table, version) as tuner:
            assert ([tuner.choose("allreduce", size)
                     for size in (1023, 1024, 65536, 65537, 1 << 40)] ==
                    [(None, 0), *[("tree/ll", 4)] * 2, *[("ring/simple", 0)] * 2])
            assert tuner.choose("allgather", 1024) == (None, 0)
            assert "2 of 4 rules are for 16 ranks on 2 nodes" in tuner.log[0], tuner.log


def test_quotes_and_spaces_around_the_tables_path_are_ignored(scratch):
    table = write(scratch / "t", RULE)
    for typed in (f'"{table}"', f" '{table}'\r"):
        with Communicator(typed, 6) as tuner:
            assert tuner.choose("allreduce", 8) == ("tree/ll", 0)


def test_version_2_chooses_only_what_nccl_is_sure_to_have_enabled(scratch):
    wishes = ["pat/simple", "nvls/simple", "nvls_tree/simple", "tree/ll128", "tree/ll", "ring/ll"]
    table = write(scratch / "t", *[f"{collective},0,1G,{wish.replace('/', ',')},-1,-1,-1"
                                   for collective in ("allreduce", "reduce") for wish in wishes])

    def chosen(collective="allreduce", nodes=2, ruled_out=("nvls/simple",), **variables):
        with patch.dict(os.environ, variables), Communicator(table, 2, nodes=nodes) as tuner:
            return tuner.choose(collective, 8, ruled_out)[0]

    assert chosen(ruled_out=()) == "nvls_tree/simple"
    assert chosen(ruled_out=(), nodes=1) == "nvls/simple"
    assert chosen() == "tree/ll"
    assert chosen("reduce") == "ring/ll"
    assert chosen(NCCL_PROTO="LL,LL128") == "tree/ll128"
    assert chosen(NCCL_ALGO="^Tree") == "ring/ll"
    # Weft itself sets NCCL_PROTO=simple for NICs that reorder bytes, and the tuner must not bring
    # LL back then.
    assert chosen(NCCL_PROTO="simple") is None


def test_a_bad_line_is_named_by_file_line_and_cause(scratch):
    causes = {
        "alltoall,0,8,tree,ll,-1,-1,-1": "collective_type is 'alltoall'",
        "allreduce,1.5K,8K,tree,ll,-1,-1,-1": "min_bytes is '1.5K'",
        "allreduce,0,4.29E+09,tree,ll,-1,-1,-1": "max_bytes is '4.29E+09'",
        "allreduce,0,99999999999999999999,tree,ll,-1,-1,-1": "max_bytes is '9999",
        "allreduce,9,8,tree,ll,-1,-1,-1": "min_bytes 9 is above max_bytes 8",
        "allreduce,0,8,%s%n,ll,-1,-1,-1": "algorithm is '%s%n'",
        "allreduce,0,8,tree,ll64,-1,-1,-1": "protocol is 'll64'",
        "allreduce,0,8,tree,ll,65,-1,-1": "channels is '65'",
        "allreduce,0,8,tree,ll,-1,0,-1": "nNodes is '0'",
        "allreduce,0,8,tree,ll,-1,16-4,-1": "nNodes is '16-4'",
        "allreduce,0,8,tree,ll,-1,2024-04-16,-1": "nNodes is '2024-04-16'",
        "allreduce,0,8,tree,ll,-1,-4,-1": "nNodes is '-4'",
        "allreduce,0,8,tree,ll,-1,-1,8/rack": "nRanks is '8/rack'",
        "allreduce,0->4,8,tree,ll,-1,2-4,-1": "min_bytes is '0->4'",
        "allreduce,1->16,8,tree,ll,-1,2-4,-1": "min_bytes 16 is above max_bytes 8",
        "allreduce,1,8->16,tree,ll,-1,2-,-1": "a size moves with the number of nodes",
        "allreduce,0,8,tree,ll,-1,-1": "nRanks is missing",
        RULE + ",1,2": "regBuff is '2'",
        RULE + ",1,1,1": "11 fields",
        HEADER.replace("nRanks,", ""): "the header has no nRanks",
        HEADER.replace("regBuff", "regBuf"): "the header has no regBuff",
    }
    for line, cause in causes.items():
        table = write(scratch / "bad", "# A comment", "", RULE, line)
        assert f"{table}:4: {cause}" in refusal(table), refusal(table)


def test_a_table_that_cannot_be_read_fails_init(scratch):
    os.mkfifo(scratch / "pipe")
    (scratch / "wide").write_text(RULE, encoding="utf-16")
    causes = {scratch / "absent": "No such file",
              scratch / "pipe": "not a regular file", scratch / "wide": "not UTF-8",
              write(scratch / "empty"): "the file is empty",
              write(scratch / "long", *[RULE] * 10_001): "limit of 10000 rules",
              write(scratch / "large", "#" * (4 << 20)): "limit of 4MiB"}
    for version in VERSIONS[::4]:
        for table, cause in causes.items():
            assert cause in refusal(table, version), refusal(table, version)


def test_naming_wefts_tuner_where_it_has_no_table_fails_init():
    with patch.dict(os.environ, NCCL_TUNER_PLUGIN="weft"):
        assert "WEFT_TUNER_FILE is not set" in refusal("")


def test_none_turns_the_tuner_off_even_where_nccl_still_loads_it(scratch):
    with patch.dict(os.environ, NCCL_TUNER_PLUGIN="None"):
        with Communicator(write(scratch / "t", RULE)) as tuner:
            assert tuner.choose("allreduce", 8) == (None, 0)


def test_a_table_of_the_first_release_keeps_its_rules_and_its_fingerprint(scratch):
    table = write(scratch / "t", HEADER + ",chunk_bytes", "allreduce,0,64K,tree,ll,-1,2,16,,,4096",
                  "allgather,1M,-1,ring,simple,8,-1,-1,1,-1")
    assert run(["./weft", "tune", "check", table]).splitlines() == [
        f"# {HEADER}", "allreduce,0,65536,tree,ll,-1,2,16,-1,-1",
        "allgather,1048576,18446744073709551615,ring,simple,8,-1,-1,1,-1",
        "# 2 rules, fingerprint 193b0ff9"]


def test_a_rule_holds_for_a_range_of_nodes_or_ranks_or_for_the_ranks_on_each_node(scratch):
    shapes = [(24, 3), (32, 4), (33, 4), (4, 4), (128, 16), (136, 17), (1 << 23, 1 << 20)]
    for cells, expected in [("4-16,-1", "nyyyynn"), ("4 .. 16,-1", "nyyyynn"),
                            ("4\u201316,-1", "nyyyynn"), ("16-,-1", "nnnnyyy"),
                            ("-1,32-128", "nyynynn"), ("4-,8 / Node", "nynnyyy")]:
        table = write(scratch / f"{len(cells)}{expected}", f"allreduce,0,-1,tree,ll,-1,{cells}")
        printed = write(table.with_suffix(".printed"), run(["./weft", "tune", "check", table]))
        for path in (table, printed):
            chosen = ""
            for ranks, nodes in shapes:
                with Communicator(path, 6, ranks, nodes) as tuner:
                    chosen += "y" if tuner.choose("allreduce", 8)[0] else "n"
            assert (cells, chosen) == (cells, expected)


def test_a_size_can_move_with_the_number_of_nodes_on_logarithmic_scales(scratch):
    table = write(scratch / "t", "allreduce,1K -> 4K,1M->16M,tree,ll,-1,4-16,-1")
    for nodes, least, most in [(4, 1 << 10, 1 << 20), (6, 1536, 9 << 18), (8, 2 << 10, 4 << 20),
                               (16, 4 << 10, 16 << 20)]:
        with Communicator(table, 6, nodes, nodes) as tuner:
            sizes = least - 1, least, most, most + 1
            assert ([tuner.choose("allreduce", size)[0] for size in sizes]
                    == [None, "tree/ll", "tree/ll", None])


def test_a_chunk_size_applies_to_its_choice_and_chooses_nothing(scratch):
    header = HEADER + ",weft_chunk_bytes"
    table = write(scratch / "t", header, "allreduce,0,1M,tree,ll128,-1,-1,-1,-1,-1,36000")
    with Communicator(table) as tuner:
        assert tuner.choose("allreduce", 8) == (None, 0)
        assert ([tuner.chunk("allreduce", 8, "tree/ll128"), tuner.chunk("allreduce", 8, "tree/ll"),
                 tuner.chunk("allreduce", 2 << 20, "tree/ll128")] == [36000, 7, 7])
    for rule, cause in [("-1,-1,-1,-1,-1,1000", "from 2K to 1G"),
                        ("4,-1,-1,-1,-1,64K", "channels")]:
        assert cause in refusal(write(scratch / "bad", header, f"allreduce,0,8,tree,ll,{rule}"))


def modelled_costs(dice, ranks, nodes, size, pipelined):
    """Returns costs of the form that NCCL's model gives an all-reduce, on random hardware."""
    between, within = dice.uniform(0, 150), dice.uniform(0.6, 3.4)
    bandwidth = dice.choice([1, 12, 50, 400]) * 1000
    costs = dict.fromkeys(CHOICES, -1)
    for protocol, share, step in [("ll", 0.2, 2.7), ("ll128", 0.9, 4), ("simple", 1, 14)]:
        ring = 2 * (nodes - 1) * (between + step) + 2 * (ranks - nodes) * max(within, 1)
        tree = 2 * (math.log2(nodes) * (between + max(step, 5)) + (ranks / nodes - 1) * within)
        costs[f"ring/{protocol}"] = (7 + ring) * pipelined + 2 * size / (share * bandwidth)
        costs[f"tree/{protocol}"] = (7 + tree) * math.ceil(pipelined / 9) + (
            dice.uniform(1, 8) * size / (share * bandwidth))
    return costs


def test_no_rule_brings_back_a_ring_that_nccl_avoids_for_8_bit_floats(scratch):
    table = write(scratch / "t", "allreduce,0,-1,ring,simple,-1,-1,-1",
                  "allreduce,0,-1,tree,simple,-1,-1,-1")
    dice = random.Random(1)
    for _ in range(3000):
        nodes, size = 1 << dice.randrange(13), 1 << dice.randrange(3, 35)
        pipelined = dice.choice([1, 1, 2, 9, 30])
        ranks = max(nodes * dice.choice([1, 2, 8]), 9 * nodes if nodes < 9 else 0)
        costs = modelled_costs(dice, ranks, nodes, size, pipelined)
        if dice.random() < 0.3:
            costs["ring/ll128"] = costs["tree/ll128"] = -1
        with Communicator(table, 6, ranks, nodes) as tuner:
            for factor, expected in [(1, "ring/simple"), (1024, "tree/simple")]:
                scaled = [cost * (factor if "ring" in name else 1) for name, cost in costs.items()]
                chosen = tuner.choose("allreduce", size, pipelined=pipelined, costs=scaled)[0]
                assert (ranks, nodes, size, chosen) == (ranks, nodes, size, expected)


def test_a_ring_rule_holds_for_8_bit_floats_if_nccl_has_only_rings(scratch):
    with Communicator(write(scratch / "t", "allreduce,0,-1,ring,ll,-1,-1,-1")) as tuner:
        costs = [51200 if "ring" in name else -1 for name in CHOICES]
        assert tuner.choose("allreduce", 8, costs=costs)[0] == "ring/ll"


def test_the_efficiency_policy_that_a_tuner_turns_off_gets_one_warning(scratch):
    table = write(scratch / "t", RULE)
    with patch.dict(os.environ, NCCL_CTA_POLICY="zero|Efficiency"):
        with Communicator(table) as first, Communicator(table) as second:
            assert "NCCL_TUNER_PLUGIN=none" in first.log[1] and len(second.log) == 1


def test_replacing_the_file_does_not_change_a_running_job(scratch):
    with Communicator(write(scratch / "t", RULE)):
        with Communicator(write(scratch / "t", RULE.replace("tree", "ring"))) as later:
            assert later.choose("allreduce", 8) == ("tree/ll", 0)


def random_rule(dice):
    low, high = sorted(dice.choices([0, 1000, 1024, 65536, 1 << 20, 1 << 33], k=2))
    return [dice.choice(COLLECTIVES[3:]), low, high, *dice.choice(CHOICES).split("/"),
            *(dice.choice([-1, -1, *values]) for values in ([2, 64], [2, 4], [16], [1, 2], [0, 1]))]


def as_saved(rules, dice):
    """Returns the rules in a random one of the ways that people and spreadsheets save them."""
    separator, quote = dice.choice(",,;\t"), dice.choice(["", '"'])

    def cell(value):
        if isinstance(value, int) and value > 0 and value % 1024 == 0:
            value = dice.choice([value, f"{value // 1024}K", f"{value // 1024} KiB"])
        text = dice.choice([str.lower, str.upper, str.title])(str(value))
        return " " * dice.randrange(3) + quote + text + quote + " " * dice.randrange(3)

    if dice.random() < 0.5:
        order = dice.sample(range(10), 10)
        rows = [[row[i] for i in order] for row in [HEADER.split(","), *rules]]
    else:
        rows = [rule[:8] if rule[8:] == [-1, -1] else rule for rule in rules]
    lines = []
    for row in rows:
        lines += dice.choice([[], [""], ["# one, two; three"], [separator * 9]])
        lines.append(separator.join(map(cell, row)) + dice.choice(["", " # why, and when"]))
    end = dice.choice(["\n", "\r\n", "\r"])
    return (dice.choice(["", "\ufeff"]) + end.join(lines) + dice.choice(["", end])).encode()


def test_random_tables_however_saved_are_followed_and_never_enable_what_nccl_ruled_out(scratch):
    followed = 0
    for seed in range(200):
        dice = random.Random(seed)
        rules = [random_rule(dice) for _ in range(dice.randint(1, 30))]
        table = scratch / f"seed-{seed}"
        table.write_bytes(as_saved(rules, dice))
        version = dice.choice(VERSIONS[1:])
        with Communicator(table, version) as tuner:
            for _ in range(25):
                collective, size = dice.choice(COLLECTIVES[3:]), dice.choice(rules)[2]
                size += dice.randint(0, 1)
                ruled_out = dice.sample(CHOICES, dice.randrange(21))
                pipelined, registered = dice.randint(1, 2), dice.randint(0, 1)
                facts = 2, 16, pipelined, registered if version >= 4 else None
                fitting = [(f"{rule[3]}/{rule[4]}", max(rule[5], 0)) for rule in rules
                           if rule[0] == collective and rule[1] <= size <= rule[2]
                           and all(wish in (-1, fact) for wish, fact in zip(rule[6:], facts))]
                expected = next((fit for fit in fitting if fit[0] not in ruled_out), (None, 0))
                assert ((seed, tuner.choose(collective, size, ruled_out, pipelined, registered)) ==
                        (seed, expected))
                followed += expected[0] is not None
    assert followed > 500, followed


def test_a_damaged_table_is_read_or_refused_by_line(scratch):
    refused = 0
    for seed in range(300):
        dice = random.Random(seed)
        text = bytearray(as_saved([random_rule(dice) for _ in range(3)], dice))
        text[dice.randrange(len(text))] = dice.choice(b'",;#\n-9x\xff')
        table = scratch / f"seed-{seed}"
        table.write_bytes(text)
        try:
            with Communicator(table):
                pass
        except Refused:
            refused += 1
            assert re.search(rf"{table}:\d+: .*Remedy: ", refusal(table)), refusal(table)
    assert refused > 100, refused
