"""Tests of the virtual-time rig: its clock, and the checks that it makes on a plugin."""
from pathlib import Path

import pytest

from commands import SOURCE, run

BUILD = Path.cwd()
WEFT = BUILD / "libnccl-net-weft.so"


def rig(scenario, status=0, plugin=WEFT, profile="p5", **variables):
    return run([SOURCE / "tests/model/run", BUILD, profile, plugin, *scenario.split()], status,
               LD_LIBRARY_PATH=str(BUILD), **variables)


def figure(name, scenario, **options):
    return float(dict(word.split("=") for word in rig(scenario, **options).split())[name])


def test_a_run_repeats_exactly_although_the_backstop_wakes_during_it():
    scenario = "ring protocol=LL+LL128+Simple+LL bytes=40K gap=1000 iterations=12"
    assert rig(scenario) == rig(scenario) != rig(f"{scenario} seed=2")


def test_the_plugins_own_threads_run_and_are_counted():
    # With hops this long the backstop wakes for every few messages, and nothing else changes.
    assert figure("locked", "cost hop=1e6") > figure("locked", "cost hop=1e6", WEFT_BACKSTOP="no")


def test_a_small_tree_takes_two_hops_and_the_steps_of_the_gpus():
    free = "instruction=0 locked=0 fence=0 doorbell=0 miss=0 clock-read=0 visit=0 yield=10"
    time = figure("us", f"tree protocol=LL jitter=0 hop=20000 iterations=4 {free}")
    # Each way takes a hop, a fetch and the GPU's write. There are three steps, and then the gap.
    assert time == pytest.approx(2 * (20 + 0.45 + 0.5) + 3 * 1 + 5, abs=0.5)


@pytest.mark.parametrize("profile, rails", [("p5", 4), ("p6-b200", 1)])
def test_a_large_ring_runs_at_the_bandwidth_of_its_rails(profile, rails):
    # The GPUs copy in no time, so that the rails do not wait for the first slice or after the last.
    scenario = "ring channels=4 bytes=2M rounds=3 bandwidth=10 block-bandwidth=1e6"
    time = figure("us", scenario, profile=profile)
    on_the_wire = 4 * 3 * 4 * 2**21 / (rails * 10e3)
    assert on_the_wire < time < 1.05 * on_the_wire


@pytest.mark.parametrize("fault, complaint", [
    ("changes-a-byte", "the GPU read wrong data"),
    ("reuses-a-slot", "a write landed in a slot that the GPU may be reading"),
    ("finishes-sends-early", "a send was reported done while a NIC may still read its buffer")])
def test_a_plugins_mistake_fails_the_run(fault, complaint):
    faulty = BUILD / "tests/model/lib/libnccl-net-faulty.so"
    assert complaint in rig("ring bytes=100K", 1, faulty, FAULT=fault)


@pytest.mark.parametrize("scenario, complaint", [
    ("ring ranks=17", "has NICs for 16"),
    ("ring hops=3", 'there is no option "hops"'),
    ("ring hop=15us", "with no unit"),
    ("ring protocol=LL bytes=1M", "does not fit NCCL's slot of 65536")])
def test_a_mistake_in_a_scenario_is_named(scenario, complaint):
    assert complaint in rig(scenario, 1)
