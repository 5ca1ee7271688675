"""Tests of the default tables. A process has one instance type, so each case runs in a child."""
import ast
import random
import sys
from pathlib import Path

import pytest

from commands import SOURCE, run
from host import CHOICES, COLLECTIVES, SANITIZED, Communicator

# The answers of aws-ofi-nccl 1.21.1 to an all-reduce of 1K, 16M and 16G, and an all-gather of 1M.
ANSWERS = {
    ("p5.48xlarge", 128, 16): [("tree/ll128", 0), ("tree/ll128", 0), ("ring/simple", 0), (None, 0)],
    ("p5e.48xlarge", 16, 16): [("tree/ll128", 0), ("ring/ll128", 0), ("ring/simple", 0), (None, 0)],
    ("p5en.48xlarge", 512, 64):
        [("tree/ll", 0), ("tree/ll128", 0), ("nvls_tree/simple", 0), ("ring/ll", 0)],
    ("p6-b200.48xlarge", 32, 4):
        [("tree/ll", 0), ("tree/ll128", 24), ("ring/simple", 0), ("ring/ll", 0)],
    ("p6-b200.48xlarge", 16, 16):
        [("tree/ll", 0), ("ring/ll128", 0), ("ring/simple", 0), ("pat/simple", 1)],
    ("p6-b300.48xlarge", 8192, 1024):
        [("tree/ll", 0), ("tree/ll128", 0), ("nvls_tree/simple", 0), ("ring/ll", 0)],
}
QUESTIONS = ('[tuner.choose("allreduce", size) for size in (1 << 10, 16 << 20, 16 << 30)] + '
             '[tuner.choose("allgather", 1 << 20)]')
UNTUNED = [(None, 0)] * 4


def asked(ranks, nodes, questions=QUESTIONS, table="", **variables):
    if SANITIZED:
        pytest.skip("Python cannot load a library that was built with a sanitizer")
    program = (f"from host import Communicator\n"
               f"with Communicator({str(table)!r}, 6, {ranks}, {nodes}) as tuner:\n"
               f"    print({questions})")
    path = f"{Path(__file__).parent}:{SOURCE / 'tests'}"
    return ast.literal_eval(run([sys.executable, "-c", program], PYTHONPATH=path, **variables))


def test_each_tuned_instance_type_has_its_table_with_no_setting():
    for (instance_type, ranks, nodes), answers in ANSWERS.items():
        assert asked(ranks, nodes, WEFT_INSTANCE_TYPE=instance_type) == answers, instance_type


def test_other_machines_and_small_jobs_keep_nccls_choices():
    for instance_type, nodes in [("p4d.24xlarge", 16), ("p5.4xlarge", 16), ("p7.48xlarge", 16),
                                 ("p5.48xlarge", 2)]:
        assert asked(8 * nodes, nodes, WEFT_INSTANCE_TYPE=instance_type) == UNTUNED, instance_type


def test_each_setting_that_turns_the_default_table_off_does_so():
    for variables in ({"WEFT_DEFAULT_TUNING": " No"}, {"OFI_NCCL_TUNER_TYPE": "internal"},
                      {"OFI_NCCL_FORCE_NUM_RAILS": "2"}):
        assert asked(128, 16, WEFT_INSTANCE_TYPE="p5.48xlarge", **variables) == UNTUNED, variables


def test_the_users_table_overrides_the_default_rule_by_rule(scratch):
    (scratch / "t").write_text("allreduce,1M,1G,ring,ll,2,-1,-1\n")
    expected = ANSWERS["p5.48xlarge", 128, 16].copy()
    expected[1] = ("ring/ll", 2)
    assert asked(128, 16, table=scratch / "t", WEFT_INSTANCE_TYPE="p5.48xlarge") == expected


def test_p5en_has_chunk_sizes_for_one_rank_on_each_node():
    chunks = '[tuner.chunk("allreduce", size, "tree/ll128") for size in (1 << 10, 1 << 30)]'
    assert asked(16, 16, chunks, WEFT_INSTANCE_TYPE="p5en.48xlarge") == [18000, 288000]
    assert asked(128, 16, chunks, WEFT_INSTANCE_TYPE="p5en.48xlarge") == [7, 7]


def test_a_printed_default_table_credits_aws_and_never_chooses_what_nccl_ruled_out(scratch):
    dice = random.Random(1)
    for name in ("p5", "p5en", "p6-b200", "p6-b300"):
        text = run(["./weft", "tune", "default", f"{name.upper()}.48xlarge"])
        assert text == (SOURCE / f"src/tuner/defaults/{name}.csv").read_text()
        assert "Amazon Web Services" in text and "has not\n# measured it" in text
        (scratch / name).write_text(text + "reduce,0,8,ring,ll,-1,2,16,1,-1\n")
        chosen = 0
        for _ in range(200):
            nodes, ruled_out = dice.randint(3, 1024), dice.sample(CHOICES, 8)
            with Communicator(scratch / name, 6, nodes * dice.choice([1, 8]), nodes) as tuner:
                choice = tuner.choose(dice.choice(COLLECTIVES[2:]), 1 << dice.randint(3, 34),
                                      ruled_out)[0]
            assert choice not in ruled_out
            chosen += choice is not None
        assert chosen > 20, name
    assert "has no default table" in run(["./weft", "tune", "default", "p4d.24xlarge"], 1)
