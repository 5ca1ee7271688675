#!/usr/bin/env python3
"""Plants faults in a job of eight ranks under real NCCL, and checks the verdict on each.

Each host is a network namespace with two TCP rails, and holds two or three ranks. The culprit and
the rank that is asked are drawn at random. A verdict is right if it has the fault's cause and names
the culprit, and is false if it is certain and names only others. The exit status is 1 if any
verdict is not right.
"""
import argparse
import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

RANKS = 8
MOST_HOSTS = 4
LIMIT = 15  # The seconds within which a verdict must come.
INTERFACES = ("boot", "r0", "r1")
# Each fault, with the causes that a right verdict may give.
CAUSES = {"skip": {"absent_rank"}, "mismatch": {"mismatch"}, "stop": {"stopped_rank"},
          "kill": {"ended_rank"}, "dead-path": {"dead_path"}, "straggle": {"straggler"},
          "slow-nic": {"slow_nic", "slow_path"}, "slow-node": {"slow_node", "slow_path"}}
HANGS = ("skip", "mismatch", "stop", "kill", "dead-path")


def shell(*lines):
    subprocess.run(["sh", "-ec", "\n".join(lines)], check=True, timeout=30)


def address(host, interface):
    return f"10.88.{INTERFACES.index(interface)}.{host + 1}"


def build_network():
    shell("mount -t tmpfs none /run",
          *(f"ip link add {name} up type bridge" for name in INTERFACES))
    for host in range(MOST_HOSTS):
        node = f"node{host}"
        shell(f"ip netns add {node}", f"ip -n {node} link set lo up", *(
            f"""ip link add {node}{name} up master {name} type veth peer name {name} netns {node}
            ip -n {node} address add {address(host, name)}/24 dev {name}
            ip -n {node} link set {name} up""" for name in INTERFACES))


@contextlib.contextmanager
def done_and_undone(commands):
    shell(*(do for do, _ in commands))
    try:
        yield
    finally:
        shell(*(undo for _, undo in commands))


def slowed(host, rails):
    """Limits the rails of a host in both directions."""
    ends = [end for rail in rails for end in (
        f"tc -n node{host} qdisc %s dev {rail}", f"tc qdisc %s dev node{host}{rail}")]
    return [(end % "add" + " root tbf burst 64k latency 100ms rate 10mbit", end % "del" + " root")
            for end in ends]


def cut(one, other):
    """Has two hosts send their frames for each other to a MAC address that nobody has."""
    entries = [f"ip -n node{a} neighbour %s {address(b, rail)} dev {rail}"
               for a, b in ((one, other), (other, one)) for rail in INTERFACES[1:]]
    return [(entry % "replace" + " lladdr 02:00:00:00:00:99", entry % "del") for entry in entries]


class Job:
    def __init__(self, options, folder, per_host, fault, culprit, seconds):
        self.build, self.folder = options.build, folder
        words = [self.build / "tests/nccl/nccl_check", "steady", "--nccl", options.nccl,
                 "--cudart", self.build / "tests/nccl/lib/libcudart.so.11.0", "--ranks", RANKS,
                 "--per-host", per_host, "--namespaces", "/run/netns", "--max-bytes", 1 << 20,
                 "--culprit", culprit, "--fault-file", folder / "fault", "--timeout", seconds + 120,
                 "--fault", fault if fault in ("skip", "mismatch", "straggle") else "none"]
        gpus = ",".join(os.environ["STAND_IN_GPUS"].split(",")[:per_host])
        variables = dict(NCCL_NET_PLUGIN="weft", NCCL_NET="Weft", NCCL_SOCKET_IFNAME="boot",
                         WEFT_RAILS="r0,r1", WEFT_EVENTS_DIR="none", NCCL_DEBUG="WARN",
                         NCCL_DEBUG_FILE=f"{folder}/%p.log", STAND_IN_GPUS=gpus)
        self.process = subprocess.Popen([str(word) for word in words], env=os.environ | variables,
                                        stdout=subprocess.PIPE, text=True)
        self.pids = {}

    def __enter__(self):
        for line in self.process.stdout:
            if started := re.match(r"rank (\d+) runs as process (\d+)", line):
                self.pids[int(started[1])] = int(started[2])
            if len(self.pids) == RANKS:
                return self
        raise RuntimeError("the job did not start")

    def __exit__(self, *_):
        self.process.kill()  # The ranks die with it.
        self.process.communicate()
        # Killed ranks leave about 250 MB in the private /dev/shm that tests/nccl/run has mounted.
        for segment in Path("/dev/shm").glob("nccl-*"):
            segment.unlink(missing_ok=True)

    def warnings(self, rank):
        log = self.folder / f"{self.pids[rank]}.log"
        return re.findall(r"WARN NET/Weft (.*)", log.read_text() if log.exists() else "")

    def check_counters(self, rank):
        """Checks that `weft stats` gives the rank, and its communicator with some collectives."""
        (process,) = json.loads(subprocess.run(
            [self.build / "weft", "stats", "--json", str(self.pids[rank])], check=True,
            capture_output=True, text=True, timeout=60).stdout)["processes"]
        (communicator,) = process["communicators"]
        assert (process["rank"], communicator["rank"], communicator["ranks"]) == (rank, rank, RANKS)
        assert process["job"] == communicator["id"] and communicator["collectives"] > 0, process

    def why(self, rank):
        done = subprocess.run([self.build / "weft", "why", "--json", str(self.pids[rank])],
                              capture_output=True, text=True, timeout=60)
        verdict = json.loads(done.stdout)["jobs"][0]
        assert done.returncode == (0 if verdict["cause"] == "none" else
                                   1 if verdict["certain"] else 3), done
        return verdict


def await_warnings(job, ranks, guilty, end):
    """Returns the ranks that have not logged a root cause with a guilty rank by the time `end`."""
    names = "|".join(map(str, guilty))
    pattern = re.compile(rf"( s|Root cause): .*\brank ({names}) on ")
    while True:
        silent = [rank for rank in ranks if not any(map(pattern.search, job.warnings(rank)))]
        if not silent or time.monotonic() > end:
            return silent
        time.sleep(0.2)


def trial(options, fault, dice, folder, by_log):
    """Returns "right", "missed" or "false", with the verdict."""
    per_host, culprit = dice.choice((2, 3)), dice.randrange(RANKS)
    host, hosts = culprit // per_host, -(-RANKS // per_host)
    guilty_hosts = {host, (host + 1) % hosts} if fault == "dead-path" else {host}
    network = (cut(*guilty_hosts) if fault == "dead-path" else
               slowed(host, [dice.choice(INTERFACES[1:])]) if fault == "slow-nic" else
               slowed(host, INTERFACES[1:]) if fault == "slow-node" else [])
    guilty = {rank for rank in range(RANKS) if rank // per_host in guilty_hosts} if network else {
        culprit}
    others = sorted(set(range(RANKS)) - {culprit})
    with Job(options, folder, per_host, fault, culprit, LIMIT) as job:
        job.check_counters(others[0])
        time.sleep(dice.random() / 2)
        with done_and_undone(network):
            end = time.monotonic() + LIMIT
            (folder / "fault").touch()
            if fault in ("stop", "kill"):
                os.kill(job.pids[culprit], signal.SIGSTOP if fault == "stop" else signal.SIGKILL)
            silent = await_warnings(job, others, guilty, end) if by_log else []
            time.sleep(0 if by_log else 2.5 if fault in HANGS else 5)
            verdict = job.why(dice.choice(others))
            in_time = not silent and (by_log or time.monotonic() < end)
    named = {suspect["rank"] for suspect in verdict["suspects"]}
    text = f"rank {culprit}, {per_host} to a host: {verdict['verdict']}"
    if verdict["certain"] and not named <= guilty:
        return "false", f"{text} {verdict['evidence']}"
    if named & guilty and verdict["cause"] in CAUSES[fault] and in_time:
        return "right", text
    return "missed", f"{text} {verdict['evidence']}; ranks that logged no verdict: {silent}"


def healthy(options, dice, folder):
    """Asks a healthy job again and again, and counts the verdicts and warnings that it gives."""
    outcomes = Counter()
    with Job(options, folder, 2, "none", -1, options.healthy) as job:
        end = time.monotonic() + options.healthy
        while time.monotonic() < end:
            verdict = job.why(dice.randrange(RANKS))
            outcomes["right" if verdict["cause"] == "none" else "false"] += 1
            if verdict["cause"] != "none":
                print(f"false    healthy: {verdict['verdict']} {verdict['evidence']}", flush=True)
        for line in (line for rank in range(RANKS) for line in job.warnings(rank)):
            outcomes["false"] += 1
            print(f"false    healthy: {line}")
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=lambda path: Path(path).resolve())
    parser.add_argument("nccl", type=lambda path: Path(path).resolve() / "lib/libnccl.so.2",
                        help="the prefix of NCCL 2.26 or later")
    parser.add_argument("--faults", nargs="*", choices=CAUSES, default=list(CAUSES))
    parser.add_argument("--by-log", nargs="*", choices=HANGS, default=HANGS,
                        help="the faults for which every second trial awaits each rank's warning")
    parser.add_argument("--trials", type=int, default=10, help="for each fault")
    parser.add_argument("--healthy", type=int, default=600, help="seconds without a fault")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if "VERDICTS_INSIDE" not in os.environ:
        runner = Path(__file__).parent / "run"
        clean = {name: value for name, value in os.environ.items()
                 if not name.startswith(("NCCL_", "WEFT_", "OFI_NCCL_"))}
        os.execve(runner, [runner, options.build, options.nccl, "tcp", "3", sys.executable,
                           *sys.argv],
                  clean | {"VERDICTS_INSIDE": "1", "PATH": f"{clean['PATH']}:/usr/sbin:/sbin"})
    build_network()
    dice, totals = random.Random(options.seed), {}
    for fault in options.faults:
        for number in range(options.trials):
            with tempfile.TemporaryDirectory() as folder:
                outcome, text = trial(options, fault, dice, Path(folder),
                                      fault in options.by_log and number % 2 == 0)
            totals.setdefault(fault, Counter())[outcome] += 1
            print(f"{outcome:8} {fault}, {text}", flush=True)
    if options.healthy > 0:
        with tempfile.TemporaryDirectory() as folder:
            totals["healthy"] = healthy(options, dice, Path(folder))
    for fault, counts in totals.items():
        print(f"{fault}: {counts['right']} right, {counts['missed']} missed, "
              f"{counts['false']} false")
    return int(any(set(counts) != {"right"} for counts in totals.values()))


if __name__ == "__main__":
    sys.exit(main())
