"""Tests of `weft drill`, on running jobs."""
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from commands import run
from jobs import CONTROL, ask, device_once, launch, moving, until

SOAK = "bench all-reduce -b 1M -e 1M --soak 100"
# A stream always has a transfer pending, whereas a soak's ranks also wait on their own sockets.
STREAM = "bench bandwidth -b 256K -e 256K -n 100000000"
TWO_RAILS = {"WEFT_RAILS": "lo,lo", "NCCL_DEBUG": "WARN"}
BEGINS = "begins a drill"


def drill(rail, *words, status):
    return run(["./weft", "drill", rail, *words], status)


def start_drill(rank, seconds):
    """Returns a `weft drill` whose silence has just made the rank give up its rail 1."""
    command = subprocess.Popen(["./weft", "drill", "1", str(rank.pid), f"--for={seconds}"],
                               stdout=subprocess.PIPE, text=True)
    assert command.stdout.readline().startswith(f"Silencing rail 1 (lo) for {seconds} s")
    until("the job gives the rail up", lambda: "lost rail 1" in rank.log().partition(BEGINS)[2])
    return command


def sent_on(rank, rail):
    return moving(rank)["rails"][rail]["sent_bytes"]


def check_carried_on(report, rail):
    assert report["verdict"] == "carried_on", report
    for device in report["devices"]:
        assert device["rail"] == rail
        assert 0 < device["given_up_after_s"] < report["silence_s"]
        assert device["back_after_s"] >= 0
        pause = device["longest_pause_s"]["during"]
        assert 0 < pause["at_least"] <= pause["at_most"]
    for row in report["rails"]:
        assert row["silenced"] == (row["rail"] == rail)
        rates = row["bytes_per_s"]
        assert min(rates["before"], rates["after"]) > 0 if row["silenced"] else rates["during"] > 0


def test_a_job_carries_on_with_right_results_and_logs_the_drill_once():
    with launch(SOAK, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        report = json.loads(drill(1, ranks[0].pid, "--for", "1.5 s", "--json", status=0))
        # A soak ends at its first wrong value.
        assert [rank.process.poll() for rank in ranks] == [None, None]
    logs = [rank.log() for rank in ranks]
    check_carried_on(report, 1)
    assert report["devices"][0]["nic_shared"], "both rails are on lo"
    assert (report["silence_s"], [one["pid"] for one in report["devices"]]) == (1.5, [ranks[0].pid])
    assert [log.count(BEGINS) for log in logs] == [1, 0]
    assert re.search(rf"{BEGINS}.* rail 1 \(lo\) for 1.5 s.*lost rail 1", logs[0], re.S)
    assert "lost rail 1" in logs[1], "the rail must be silent in both directions"


def test_both_ends_can_be_drilled_at_once():
    with launch(SOAK, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        said = drill(0, *(rank.pid for rank in ranks), "--for", "1500ms", status=0)
    for title in (r"rail 0 lo \(silenced\)", "rail 1 lo", "the job on this host"):
        assert re.search(rf"^{title}( +[\d.]+ \w*B/s){{3}}$", said, re.M), said
    assert len(re.findall(r"was given up after .* carried data again \d", said)) == 2
    assert said.endswith("The job carried on.\n")


def test_the_silence_excludes_a_second_drill_and_ends_although_the_command_is_killed():
    with launch(SOAK, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        with start_drill(ranks[0], 4) as command:
            command.kill()
        assert "a drill is running" in drill(0, ranks[0].pid, status=4)
        silent = sent_on(ranks[0], 1)
        until("the rail is back", lambda: sent_on(ranks[0], 1) > silent + (8 << 20))


def test_a_job_whose_peer_stops_in_the_drill_did_not_carry_on():
    with launch(STREAM, [TWO_RAILS | {"WEFT_PEER_TIMEOUT": "3"}] * 2) as ranks:
        moving(ranks[0])
        with start_drill(ranks[0], 2) as command:
            os.kill(ranks[1].pid, signal.SIGSTOP)
            said = command.stdout.read()
    assert (command.returncode, "The job did not carry on" in said) == (1, True), said


def test_an_idle_job_is_left_alone():
    with launch(STREAM, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        os.kill(ranks[1].pid, signal.SIGSTOP)
        device_once("it stalls", ranks[0], lambda one: any(w["stalled_s"] for w in one["pending"]))
        assert "carried no data" in drill(0, ranks[0].pid, "--for", "1", status=3)
        assert BEGINS not in ranks[0].log()


@pytest.mark.parametrize("ours, theirs, words, reason", [
    ({"WEFT_FAILOVER": "no"}, {"WEFT_FAILOVER": "no"}, [], "WEFT_FAILOVER is off"),
    ({}, {"WEFT_FAILOVER": "no"}, [], "a peer has failover off"),
    ({"WEFT_RAILS": "lo"}, {"WEFT_RAILS": "lo"}, [], "it has one rail"),
    ({}, {}, ["--for", "1min"], "at most 20 s"),
    ({"WEFT_RAIL_TIMEOUT": "3s"}, {}, ["--for", "5"], "at least 6 s")],
    ids=["failover-off", "off-at-the-peer", "one-rail", "too-long", "too-short"])
def test_an_unsafe_drill_is_refused(ours, theirs, words, reason):
    with launch(SOAK, [TWO_RAILS | ours, TWO_RAILS | theirs]) as ranks:
        moving(ranks[0])
        assert reason in drill(0, ranks[0].pid, *words, status=4)
        assert BEGINS not in ranks[0].log()


def test_a_bad_command_line_names_the_mistake():
    for time_given in ("0", "-3", "soon", "nan", "5 years", "11min", ""):
        assert "give a time from 1 s" in drill(0, os.getpid(), "--for", time_given, status=2)
    assert "has not started Weft" in drill(0, os.getpid(), status=4)
    with launch(SOAK, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        for rail in ("2", "eth7"):
            assert "one of these:\n  0 lo, 1 lo\n" in drill(rail, ranks[0].pid, status=2)
        assert "both rail 0 and rail 1" in drill("lo", ranks[0].pid, status=2)


def test_the_job_itself_ignores_a_malformed_stale_or_unsafe_request():
    def request(layout=b"wfdrill1", age=0, milliseconds=1000, rails=b"\2"):
        return struct.pack("8sqq128s", layout, time.monotonic_ns() - age * 10**9, milliseconds,
                           rails)

    with launch(SOAK, [TWO_RAILS] * 2) as ranks:
        moving(ranks[0])
        [memfd] = [link for link in Path(f"/proc/{ranks[0].pid}/fd").iterdir()
                   if "weft-drill" in os.path.realpath(link)]
        assert memfd.stat().st_mode & 0o777 == 0o600

        def hand_over(contents):
            memfd.write_bytes(contents)
            assert ask(ranks[0])["devices"] and memfd.stat().st_size == 0

        for change in ({"layout": b"wfdrill2"}, {"age": 60}, {"age": -60}, {"rails": b"\3"},
                       {"rails": b"\4"}, {"rails": b"\2" + b"\0" * 126 + b"\1"},
                       {"milliseconds": -1}, {"milliseconds": 21_000}, {"milliseconds": 2**63 - 1}):
            hand_over(request(**change))
        hand_over(request()[:-1])
        hand_over(request() + b"\0")
        hand_over(request(milliseconds=1250))
        until("a sound request begins a drill", lambda: "for 1.25 s" in ranks[0].log())
        assert ranks[0].log().count(BEGINS) == 1


def test_another_user_cannot_drill_a_job():
    stranger = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if subprocess.run([*stranger, "true"], stderr=subprocess.DEVNULL).returncode:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as public, launch(SOAK, [TWO_RAILS] * 2) as ranks:
        os.chmod(public, 0o755)
        moving(ranks[0])
        assert "another user's" in run([*stranger, shutil.copy("weft", public), "drill", "1",
                                        ranks[0].pid], 4)


@pytest.mark.on_efa("--nics", "4")
def test_an_efa_nic_is_drilled_by_name_but_not_while_its_neighbour_is_down():
    rails = [{"WEFT_RAILS": "rdmap19s0,rdmap20s0"}, {"WEFT_RAILS": "rdmap21s0,rdmap22s0"}]
    with launch(SOAK, rails) as ranks:
        pids = [rank.pid for rank in ranks]
        moving(ranks[0])
        check_carried_on(json.loads(drill("rdmap20s0", *pids, "--for=3", "--json", status=0)), 1)
        run([CONTROL, "cut-off", "0"])
        device_once("it fails over", ranks[0], lambda one: one["rails"][0]["failovers"] > 0)
        assert "rail 0 (rdmap19s0-rdm) is out of service" in drill("rdmap20s0", *pids, status=4)


@pytest.mark.on_efa("--profile", "p6-b200")
def test_the_standby_takes_over_from_a_devices_only_nic():
    with launch(SOAK, [{}] * 2) as ranks:
        moving(ranks[0])
        assert "is a standby" in drill(1, ranks[0].pid, status=4)
        report = json.loads(drill(0, ranks[0].pid, "--for=3", "--json", status=0))
    check_carried_on(report, 0)
    assert report["rails"][1]["bytes_per_s"]["before"] == 0
