"""Tests of the built tuner, called as NCCL calls it."""
import os
import random
import re
from unittest.mock import patch

from commands import run
from host import CHOICES, COLLECTIVES, LIBRARY, SANITIZED, VERSIONS, Communicator, Refused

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


def test_the_library_exports_only_the_tuners_and_needs_only_the_runtime():
    symbols = run(["nm", "-D", "--defined-only", "--format=just-symbols", LIBRARY]).split()
    assert ([name for name in symbols if not (SANITIZED and "san" in name)] ==
            [f"ncclTunerPlugin_v{version}" for version in VERSIONS])
    for name in re.findall(r"\(NEEDED\).*\[(.*)\.so", run(["readelf", "-d", LIBRARY])):
        assert re.fullmatch(r"lib(stdc\+\+|gcc_s|c|m|pthread|\w+san)|ld-linux.*", name), name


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
    causes = {"": "WEFT_TUNER_FILE is not set", scratch / "absent": "No such file",
              scratch / "pipe": "not a regular file", scratch / "wide": "not UTF-8",
              write(scratch / "empty"): "the file is empty",
              write(scratch / "long", *[RULE] * 10_001): "limit of 10000 rules",
              write(scratch / "large", "#" * (4 << 20)): "limit of 4MiB"}
    for version in VERSIONS[::4]:
        for table, cause in causes.items():
            assert cause in refusal(table, version), refusal(table, version)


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
