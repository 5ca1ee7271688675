"""Tests of `weft why` and of processes' names, on jobs of `weft bench`, which run without NCCL."""
import json
import os
import re
import signal

from commands import run
from jobs import ask, launch, moving, until

RING = "bench all-reduce -b 256K -e 256K -n 100000000"
PATIENT = {"WEFT_PEER_TIMEOUT": "100", "NCCL_DEBUG": "WARN"}


def on_hosts(count, **variables):
    return [{"NCCL_HOSTID": f"host{number}", **PATIENT, **variables} for number in range(count)]


def test_a_healthy_job_gets_no_verdict():
    with launch(RING, on_hosts(2, SLURM_JOB_ID='12"3')) as ranks:
        moving(ranks[0])
        said = json.loads(run(["./weft", "why", "--json", ranks[0].pid]))["jobs"]
    assert [(job["cause"], job["job"], job["pids"]) for job in said] == [
        ("none", '12"3', [ranks[0].pid])]


def test_every_other_rank_logs_one_line_that_names_a_stopped_rank_of_its_host():
    with launch(RING, [{**PATIENT, "SLURM_JOB_ID": "7"}] * 3) as ranks:
        for rank in ranks:
            until("data moves", lambda: any(one["peers"] for one in ask(rank)["devices"]))
        run(["./weft", "why", ranks[0].pid], None)
        os.kill(ranks[1].pid, signal.SIGSTOP)
        for rank in ranks[::2]:
            until("the rank warns", lambda: "is stopped" in rank.log())
            assert re.fullmatch(
                r".*\(rank [02]\) of job 7 has .* 1\d s: rank 1 on \S+ is stopped, .*",
                "".join(re.findall(r".*NET/Weft .*\n", rank.log())).strip())
        said = run(["./weft", "why", ranks[2].pid], 1)
    assert re.match(r"Rank 1 on \S+ is stopped, .*\nRemedy: .*\n\nEvidence:\n  .* finds ", said)


def test_a_silent_rank_is_only_suspected_if_one_host_alone_can_tell():
    with launch(RING, on_hosts(2)) as ranks:
        moving(ranks[0])
        os.kill(ranks[1].pid, signal.SIGSTOP)
        until("the wait shows", lambda: any(
            wait["peer_silent"] for one in ask(ranks[0])["devices"] for wait in one["pending"]))
        assert run(["./weft", "why", ranks[0].pid], 3).startswith("Probably rank 1 on ")
        # On the stopped process's own host, the command sees its state.
        said = json.loads(run(["./weft", "why", "--json", ranks[1].pid], 1))["jobs"][0]
    assert (said["cause"], said["suspects"][0]["rank"]) == ("stopped_rank", 1)


def test_a_process_that_does_not_use_weft_is_no_job():
    assert "has not started Weft" in run(["./weft", "why", os.getpid()], 4)
