"""Tests of `weft stats` and `weft top`, on running jobs."""
import json
import os
import re
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from commands import run
from jobs import CONTROL, ask, device_once, launch, moving, until
from stats_documents import samples

STREAM = "bench bandwidth -b 256K -e 256K -n 100000000"
SIZE = 256 << 10
# With these long timeouts, a rank that a test stops is not taken for dead.
PATIENT = {"WEFT_RAILS": "lo,lo", "WEFT_PEER_TIMEOUT": "100", "WEFT_RAIL_TIMEOUT": "10000"}


def test_the_counts_are_exactly_what_the_benchmark_sent(scratch):
    # The counts must hold still while they are compared. So the receiver notes each arrival in a
    # pipe that nobody reads, and comes to a halt when the pipe is full.
    os.mkfifo(scratch / "arrivals")
    with launch(f"bench bandwidth -b 256K -e 256K -n 100000 -w 0 --arrivals {scratch}/arrivals",
                [PATIENT] * 2) as ranks, open(scratch / "arrivals") as arrivals:
        def both_wait():
            sender, receiver = (device_once("it connects", rank, bool) for rank in ranks)
            stalled = any(one["stalled_s"] >= 2 for one in sender["pending"])
            return stalled and (sender, receiver)
        sender, receiver = until("the pipe fills", both_wait)
        os.kill(ranks[1].pid, signal.SIGKILL)
        finished = len(arrivals.readlines())
    sent, received = sender["peers"][0], receiver["peers"][0]
    assert finished < sent["sent_messages"] <= finished + 16, (finished, sent)
    assert sent["sent_bytes"] == sent["sent_messages"] * SIZE
    assert ((received["received_bytes"], received["received_messages"]) ==
            (sent["sent_bytes"], sent["sent_messages"]))
    assert ([rail["sent_bytes"] for rail in sender["rails"]] ==
            [rail["received_bytes"] for rail in receiver["rails"]])
    assert sum(rail["sent_bytes"] for rail in sender["rails"]) == sent["sent_bytes"]
    assert (sender["registered_bytes"], sender["registered_buffers"]) == (8 * SIZE, 1)
    assert (sent["retries"], sent["failovers"], sent["received_bytes"]) == (0, 0, 0)
    assert sum(sent["send_latency"]["buckets"]) == -(-sent["sent_messages"] // 31)
    assert sent["receiver_wait_s"] >= 2
    assert ([(one["operation"], one["bytes"], one["waits_for"], one["peer_silent"], one["peer"])
             for one in sender["pending"]] ==
            [("send", SIZE, "receive", False, sent["name"])])
    assert sent["name"].endswith(f":{ranks[1].pid}")


def test_a_hung_job_shows_who_waits_for_whom():
    with launch(STREAM, [PATIENT | {"SLURM_JOB_ID": "812"}] * 2) as (sender, receiver):
        moving(sender)
        os.kill(sender.pid, signal.SIGSTOP)
        device = device_once("the sender is silent", receiver,
                             lambda one: any(wait["peer_silent"] for wait in one["pending"]))
        assert [one["operation"] for one in device["pending"]] == ["receive"] * 8
        command = ["./weft", "stats", sender.pid, receiver.pid]
        # Each command waits some seconds for the stopped rank, so they run at the same time.
        with ThreadPoolExecutor(3) as pool:
            said, document, metrics = pool.map(
                run, [command, [*command, "--json"], [*command, "--prometheus"]], [3, 3, 0])
    assert re.match(rf"Process {sender.pid} \(weft\) on \S+, rank 0 of job 812: does not answer",
                    said), said
    assert re.search(rf"x receive of 256 KiB with \S+:{sender.pid} \(rank 0\), on connection \d+: "
                     r"waits for the .*; stalled for \d+ s; the peer is silent", said), said
    stopped, waiting = json.loads(document)["processes"]
    assert (stopped["job"], stopped["rank"], waiting["rank"]) == ("812", 0, 1)
    assert stopped["id"] != waiting["id"]
    assert ({(one["peer_id"], one["peer_rank"]) for one in waiting["devices"][0]["pending"]} ==
            {(stopped["id"], 0)})
    assert (re.findall(r'^weft_up{weft_job="812",rank="(\d)",.*} (\d)$', metrics, re.M) ==
            [("0", "0"), ("1", "1")])


def test_merging_the_json_of_running_ranks_changes_nothing_in_it(scratch):
    with launch(STREAM, [PATIENT] * 2) as ranks:
        moving(ranks[0])
        for rank in ranks:
            (scratch / f"{rank.pid}").write_text(run(["./weft", "stats", "--json", rank.pid]))
    files = [scratch / f"{rank.pid}" for rank in ranks]
    merged = json.loads(run(["./weft", "stats", "--json", "--merge", *reversed(files)]))
    assert merged["processes"] == [json.loads(file.read_text())["processes"][0] for file in files]


def test_top_shows_rates_of_a_job_that_was_started_with_no_setting_for_it():
    with launch(STREAM, [PATIENT] * 2) as ranks:
        moving(ranks[0])
        said = run(["./weft", "top", "-n", "2", ranks[0].pid])
    assert len(re.findall(rf"peer \S+:{ranks[1].pid} \(rank 1\) +[1-9][\d.]* [KMG]iB",
                          said)) == 2
    assert len(re.findall(r"rail 1 lo +up ", said)) == 2
    assert "\033" not in said


def test_prometheus_accepts_the_metrics_whatever_the_program_and_the_job_are_called(scratch):
    if not shutil.which("promtool"):
        pytest.skip("promtool is not installed")
    (scratch / 'a"b\\c\n{').symlink_to(Path("weft").resolve())
    job = PATIENT | {"SLURM_JOB_ID": '1e3",x="\\\n\udcff'}
    with launch(STREAM, [job] * 2, scratch / 'a"b\\c\n{') as ranks:
        moving(ranks[0])
        assert ask(ranks[0])["command"] == 'a"b\\c'
        assert ask(ranks[0])["job"] == '1e3",x="\\??~1e322bf4'
        metrics = run(["./weft", "stats", "--prometheus", "--per-peer",
                       *(rank.pid for rank in ranks)])
    subprocess.run(["promtool", "check", "metrics"], input=metrics.encode(), check=True, timeout=60)
    assert len(re.findall(r"^weft_rail_sent_bytes_total{", metrics, re.M)) == 4
    assert re.search(r'^weft_peer_send_latency_seconds_bucket{.*le="\+Inf"} [1-9]', metrics, re.M)


def test_a_killed_job_is_not_listed_and_leaves_no_file(scratch):
    shared = set(os.listdir("/dev/shm"))
    with launch(STREAM, [PATIENT | {"TMPDIR": str(scratch)}] * 2) as ranks:
        moving(ranks[0])
        # The exit status depends on the jobs of other tests, some of which are stopped.
        assert f"Process {ranks[0].pid} " in run(["./weft", "stats"], None)
    assert f"Process {ranks[0].pid} " not in run(["./weft", "stats"], None)
    assert "does not exist" in run(["./weft", "stats", ranks[0].pid], 1)
    assert os.listdir(scratch) == []
    assert [name for name in set(os.listdir("/dev/shm")) - shared if "weft" in name] == []


def test_a_forked_child_is_not_listed_and_may_start_afresh():
    script = """if True:
        import ctypes, os, subprocess
        plugin = ctypes.CDLL("./libnccl-net-weft.so")
        table = (ctypes.c_void_p * 2).in_dll(plugin, "ncclNetPlugin_v9")
        init = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(table[1])
        assert init(None) == 0
        if os.fork() == 0:
            listed = subprocess.run(["./weft", "stats", str(os.getpid())]).returncode == 0
            os._exit(listed or init(None))
        assert os.wait()[1] == 0"""
    run(["python3", "-c", script])


def test_another_user_cannot_read_a_jobs_counters_and_is_told_so():
    stranger = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    if subprocess.run([*stranger, "true"], stderr=subprocess.DEVNULL).returncode:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as public, launch(STREAM, [PATIENT] * 2) as ranks:
        os.chmod(public, 0o755)
        moving(ranks[0])
        command = [*stranger, shutil.copy("weft", public), "stats"]
        assert "another user's" in run([*command, ranks[0].pid], 1)
        said = run(command)
    assert re.search(rf"Another user's .* not be read: .*\b{ranks[0].pid}\b.*Remedy", said), said


def test_a_user_is_told_when_proc_hides_other_users_processes():
    inside = ["unshare", "--mount", "--pid", "--fork", "sh", "-ec"]
    hide = ("mount -t proc -o hidepid=2 proc /proc; "
            "setpriv --reuid=65534 --regid=65534 --clear-groups")
    if subprocess.run([*inside, f"{hide} true"], stderr=subprocess.DEVNULL).returncode:
        pytest.skip("only root can become another user")
    with tempfile.TemporaryDirectory() as public:
        os.chmod(public, 0o755)
        # The `exit` keeps root's shell as process 1.
        said = run([*inside, f"{hide} {shutil.copy('weft', public)} stats; exit"])
    assert "/proc hides them" in said
    assert "/proc hides them" not in run([*inside, "mount -t proc proc /proc; ./weft stats"])


def hardware_counters(nic):
    """Makes and returns the folder in which EFA's driver would keep an emulated NIC's counters."""
    folder = Path(os.environ["SYSFS_PATH"], "class/infiniband", nic, "ports/1/hw_counters")
    folder.mkdir()
    return folder


@pytest.mark.on_efa("--nics", "4")
def test_a_failed_rail_shows_as_out_beside_its_nics_counters():
    rails = [{"WEFT_RAILS": "rdmap19s0,rdmap20s0"}, {"WEFT_RAILS": "rdmap21s0,rdmap22s0"}]
    # The first NIC has an older driver's counters, which say nothing of retransmits.
    (hardware_counters("rdmap19s0") / "rx_drops").write_text("7\n")
    newer = hardware_counters("rdmap20s0")
    for name, count in {"retrans_pkts": 41, "retrans_timeout_events": 42, "rx_drops": 43}.items():
        (newer / name).write_text(f"{count}\n")
    with launch(STREAM, rails) as ranks:
        moving(ranks[0])
        run([CONTROL, "cut-off", "1"])
        device = device_once("it fails over", ranks[0], lambda one: min(
            one["rails"][1]["failovers"], one["rails"][1]["retries"]) > 0)
        said = run(["./weft", "stats", ranks[0].pid])
        metrics = samples(run(["./weft", "stats", "--prometheus", ranks[0].pid]))
        top = run(["./weft", "top", "-n", "1", ranks[0].pid])
    assert device["rails"][1]["state"] == "out"
    assert ([(rail["efa"]["retrans_pkts"], rail["efa"]["rx_drops"]) for rail in device["rails"]] ==
            [(None, 7), (41, 43)])
    assert re.search(r"rail 1 rdmap20s0-rdm +out .* 41 +42 +43$", said, re.M), said
    assert [value for series, value in metrics.items()
            if series.endswith('nic="rdmap20s0-rdm",state="out"}')] == [1]
    assert [value for series, value in metrics.items() if "efa_rx_drops" in series] == [7, 43]
    # The counters have not risen during the interval, and the rail that is out comes first.
    assert re.search(r"retrans +drops\nrank 0 +rail 1 rdmap20s0 +out .* 0 +0$", top, re.M), top
    for name in ("failovers", "retries"):
        assert device["peers"][0][name] == sum(rail[name] for rail in device["rails"])


@pytest.mark.on_efa("--nics", "2")
def test_a_nic_whose_driver_blocks_does_not_hold_up_the_other_counters():
    # Opening a pipe that has no writer blocks, as a driver does whose NIC ignores admin commands.
    os.mkfifo(hardware_counters("rdmap19s0") / "rx_drops")
    with launch(STREAM, [{"WEFT_RAILS": "rdmap19s0"}, {"WEFT_RAILS": "rdmap20s0"}]) as ranks:
        device_once("it connects", ranks[1], bool)
        device = moving(ranks[0])
    assert device["rails"][0]["efa"]["answered"] is False
