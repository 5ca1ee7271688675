"""Tests with real Nsight Systems, and of `weft trace` on what it exports.

Run them under tests/tracing/isolate. NSYS names nsys, and RIG names a build with the emulated EFA
device and the stand-in GPU.
"""
import json
import os
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from commands import SOURCE, run

NSYS, RIG = os.environ["NSYS"], os.environ["RIG"]
ON_EFA = [SOURCE / "tests/efa/run", "--build", RIG, "--nics", "4", "--"]
LOGGED = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET"}
BENCH = ["./weft", "bench"]
STREAM = "bandwidth -b 1M -e 1M -n 16 -w 0"


def profile(stem, command, options=(), around=(), **variables):
    output = run([*around, NSYS, "profile", "--trace", "nvtx", "--sample", "none", "--cpuctxsw",
                  "none", *options, "-o", stem, *command], **variables)
    run([NSYS, "export", "--type", "sqlite", "--include-json", "true", "-o", f"{stem}.sqlite",
         f"{stem}.nsys-rep"])
    return f"{stem}.sqlite", output


def workload(stem, tests):
    # The harness forks its ranks without an exec, which Nsight follows only on request.
    return profile(stem, ["tests/tracing/workload", f"--gtest_filter={tests}"],
                   ["--trace-fork-before-exec=true"], ALREADY_ISOLATED="1")


def ranges(report, name):
    """Returns the bytes of each range whose name matches the SQL pattern. All must have ended.

    Nsight gives a range that was left open the end of the report as its end.
    """
    rows = sqlite3.connect(report).execute(
        """SELECT coalesce(jsonText ->> '$.transfer.bytes', uint64Value), end >= duration
           FROM NVTX_EVENTS JOIN StringIds ON id = textId, ANALYSIS_DETAILS
           WHERE eventType = 60 AND value LIKE ? ORDER BY start""", [name]).fetchall()
    assert [row for row in rows if row[1]] == []
    return [row[0] for row in rows]


def analysed(*reports):
    return json.loads(run(["./weft", "trace", "--json", *reports]))["paths"]


def slow_rails(path):
    return [rail["rail"] for rail in path["rails"] if rail["slow"]]


def check_against_the_log(report, output):
    closed = re.findall(r"closed send connection.*?: (\d+) bytes, (\d+) messages", output)
    sent = [sum(int(row[column]) for row in closed) for column in (0, 1)]
    assert sent[1] > 20, output
    sends = ranges(report, "send")
    assert [sum(sends), len(sends)] == sent
    assert len(ranges(report, "recv")) == len(sends)
    ranges(report, "%")
    paths = analysed(report)
    assert [sum(path[key] for path in paths) for key in ("bytes", "transfers")] == sent
    return paths


@pytest.mark.nvtx_headers
def test_the_send_ranges_of_weft_bench_are_what_it_sent(scratch):
    command = BENCH + "all-reduce --ranks 3 -b 8 -e 4M -f 8 -n 3 -w 1".split()
    paths = check_against_the_log(*profile(scratch / "run", command, WEFT_RAILS="lo,lo",
                                           FI_PROVIDER="tcp", **LOGGED))
    assert len(paths) == 3


def test_gpu_memory_on_efa_shows_its_flushes(scratch):
    rig = [SOURCE / "tests/gpu/run", "--build", RIG, "--", *ON_EFA]
    command = rig + BENCH + "all-reduce -b 8 -e 2M -f 64 -n 3 -w 1 --memory gpu".split()
    paths = check_against_the_log(*profile(scratch / "run", command, **LOGGED))
    assert all(path["time_ns"]["flush"] > 0 for path in paths), paths


def test_a_throttled_nic_is_named(scratch):
    script = f"{SOURCE}/tests/efa/control slow 3 20 && ./weft bench {STREAM}"
    report, _ = profile(scratch / "run", [*ON_EFA, "bash", "-c", script])
    path = max(analysed(report), key=lambda path: path["bytes"])
    assert slow_rails(path) == [3] and not path["late_receiver"], path
    assert "Slow rail: rail 3 (rdmap22s0" in run(["./weft", "trace", report])


def test_a_throttled_cable_is_named_from_two_hosts_reports(scratch):
    steps = [f"ip netns add host{host}" for host in (0, 1)]
    for rail in range(4):
        steps += [f"ip link add r{rail} netns host0 index 1{rail} type veth "
                  f"peer name r{rail} netns host1 index 2{rail}"]
        for host in (0, 1):
            steps += [f"ip -n host{host} address add 10.77.{rail}.{host + 1}/24 dev r{rail}",
                      f"ip -n host{host} link set r{rail} up", f"ip -n host{host} link set lo up"]
    for step in steps + ["tc -n host0 qdisc add dev r1 root tbf burst 32k latency 1s rate 40mbit"]:
        run(step.split())

    def rank(number):
        return profile(scratch / f"rank{number}", BENCH + f"{STREAM} --root 10.77.0.1:1600".split(),
                       around=["ip", "netns", "exec", f"host{number}"], RANK=str(number),
                       WORLD_SIZE="2", WEFT_RAILS="r0,r1,r2,r3", FI_PROVIDER="tcp")[0]

    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(rank, [0, 1]))
    path = max(analysed(*reports), key=lambda path: path["bytes"])
    assert path["sender_seen"] and path["receiver_seen"], path
    sends = ranges(reports[0], "send")
    assert [path["transfers"], path["bytes"]] == [len(sends), sum(sends)]
    assert slow_rails(path) == [1] and not path["late_receiver"], path


def test_a_late_receiver_is_named(scratch):
    report, output = workload(scratch / "run", "Workload.ALateReceiver")
    (pid,) = re.findall(r"the receiver is (\d+)", output)
    assert re.search(rf"Late receiver: \S+:{pid} kept", run(["./weft", "trace", report]))


def test_a_capture_of_part_of_a_run_has_no_range_longer_than_itself(scratch):
    command = BENCH + "latency -b 8 -e 8 -n 100000000".split()
    # Nsight kills the program when the capture ends, so any exit status will do.
    report, _ = profile(scratch / "run", command, ["--delay", "3", "--duration", "1"], status=None,
                        FI_PROVIDER="tcp")
    paths = analysed(report)
    assert sum(path["unfinished"] for path in paths) > 0, paths
    assert all(path["time_ns"]["total"] < 10**10 and path["transfers"] for path in paths), paths


def test_reloads_and_forks_lose_nothing(scratch):
    report, _ = workload(scratch / "run", "Workload.Reloads:Workload.Forks")
    assert ranges(report, "send") == [1012, 1006, 1010, 1001, 1002, 1003]
