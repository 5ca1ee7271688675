#!/usr/bin/env python3
"""SYNTHETIC logs in the layouts of nccl-tests. No time here was measured, or says anything of any
machine. Linked to a name such as all_reduce_perf, this file stands in for that program."""
import json
import os
import random
import sys

RANKS, HOSTS = 16, 2
# Each choice's latency in microseconds, and its rate in bytes per microsecond. Unless a choice is
# forced, the modelled NCCL takes ring/simple.
MODEL = {"ring/simple": (100, 10_000), "ring/ll": (80, 1000), "ring/ll128": (70, 7000),
         "tree/simple": (99, 10_100), "tree/ll": (20, 1000), "tree/ll128": (120, 5000),
         "pat/simple": (10, 20_000)}
# The stand-in reports wrong values for this choice.
CORRUPTS = "pat/simple"


def model_time(choice, size):
    latency, rate = MODEL[choice]
    return latency + size / rate


def text(times, program="all_reduce_perf", old=False, wrong=0, cut_in="", kind="float",
         hosts=HOSTS):
    """Returns a text log. `cut_in` is inserted wherever NCCL's own log can interrupt a row."""
    lines = [] if old else [f"# Collective test starting: {program}"]
    lines += ["# SYNTHETIC", "# nThread 1 nGpus 1 minBytes 8 maxBytes 8 step: 2(factor) "
              "warmup iters: 1 iters: 20 " + ("" if old else "agg iters: 1 graph: 0")]
    lines += [f"#  Rank {rank:2} {'' if old else 'Group  0'} Pid {rank + 100} on "
              f"host{rank * HOSTS // RANKS} device  0 [0x10] None"
              for rank in range(RANKS // HOSTS * hosts)]
    lines.append("# size count type redop" + ("" if old else " root")
                 + f" time algbw busbw {'error' if old else '#wrong'}" * 2)
    for size, time in times.items():
        pieces = [f"{size:12}  {size // 4:12}  {kind:>8}     sum" + ("" if old else "      -1")]
        for each in (time * 0.99, time * 1.01):
            rate = size / each / 1e3
            pieces.append(f"  {each:7.2f}  {rate:6.2f}  {rate:6.2f}  {'2e-07' if old else wrong}")
        lines.append(cut_in.join(pieces))
    lines.append(f"# Out of bounds values : {wrong} {'FAILED' if wrong else 'OK'}")
    return "\n".join(lines) + "\n"


def report(times, *variables):
    def result(time):
        return {"time": time, "nwrong": 0.0}

    return json.dumps({
        "args": ["/synthetic/all_reduce_perf"], "env": variables,
        "config": {"nthreads": 1, "ngpus": RANKS // HOSTS, "aggregated_iterations": 1, "graph": 0,
                   "devices": [{"group": 0, "hostname": f"host{i}"} for i in range(HOSTS)]},
        "results": [{"size": size, "type": "float", "redop": "sum",
                     "out_of_place": result(time * 0.99), "in_place": result(time * 1.01)}
                    for size, time in times.items()],
        "out_of_bounds": {"count": 0}})


def stand_in():
    choice = f"{os.getenv('NCCL_ALGO', 'ring')}/{os.getenv('NCCL_PROTO', 'simple')}".lower()
    if choice not in MODEL:
        sys.exit("host0:1:1 [0] enqueue.cc:1 NCCL WARN this choice is not offered")
    with open(os.environ["SYNTHETIC_COUNTER"], "a") as counter:
        counter.write(".")
        dice = random.Random(counter.tell())
    largest = {"64M": 26, "1G": 30}[sys.argv[4]]
    assert sys.argv[1:4] + sys.argv[5:7] == ["-b", "1K", "-e", "-f", "2"], sys.argv
    assert os.environ["NCCL_TUNER_PLUGIN"] == "none"
    times = {1 << n: model_time(choice, 1 << n) * dice.gauss(1, 0.003)
             for n in range(10, largest + 1)}
    print(text(times, os.path.basename(sys.argv[0]), wrong=int(choice == CORRUPTS)))


if __name__ == "__main__":
    stand_in()
