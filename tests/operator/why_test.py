"""Tests of `weft why` and of processes' names, on jobs of `weft bench`, which run without NCCL."""
import json
import os
import re
import signal
import subprocess

import pytest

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


@pytest.mark.parametrize("healthy, stuck", [
    ({"TORCHELASTIC_RUN_ID": "实验一"}, {"TORCHELASTIC_RUN_ID": "实验二"}),
    ({"TORCHELASTIC_RUN_ID": "x" * 64 + "1"}, {"TORCHELASTIC_RUN_ID": "x" * 64 + "2"}),
    ({"SLURM_JOB_ID": "8", "SLURM_STEP_ID": "0"}, {"SLURM_JOB_ID": "8", "SLURM_STEP_ID": "1"}),
], ids=["names-outside-ascii", "long-names", "steps"])
def test_jobs_with_similar_names_get_their_own_verdicts(healthy, stuck):
    with launch(RING, [{**PATIENT, **healthy}] * 2) as first, \
            launch(RING, [{**PATIENT, **stuck}] * 2) as second:
        moving(first[0])
        moving(second[0])
        os.kill(second[1].pid, signal.SIGSTOP)
        said = json.loads(run(["./weft", "why", "--json", first[0].pid, second[1].pid], 1))["jobs"]
    assert [(job["cause"], job["pids"]) for job in said] == [
        ("stopped_rank", [second[1].pid]), ("none", [first[0].pid])]


def test_a_job_that_ends_while_it_is_asked_is_not_called_stalled():
    # Without the backstop a process never answers, so the command is still waiting when it ends.
    with launch(RING, on_hosts(2, WEFT_BACKSTOP="no")) as ranks:
        moving(ranks[0])
        asking = subprocess.Popen(["./weft", "why", "--json", str(ranks[0].pid)],
                                  stdout=subprocess.PIPE)
        until("the command has found the process", lambda: "memfd:" in subprocess.run(
            ["ls", "-l", f"/proc/{asking.pid}/fd"], capture_output=True, text=True).stdout)
    said = json.loads(asking.communicate(timeout=30)[0])["jobs"]
    assert (asking.returncode, said[0]["cause"], said[0]["job"]) == (4, "job_ended", None)


def test_a_result_that_cannot_be_written_is_a_failure_with_a_cause():
    with launch(RING, on_hosts(2)) as ranks:
        moving(ranks[0])
        for command, status in {"why": 4, "stats": 1}.items():
            said = run(["sh", "-c", f"./weft {command} {ranks[0].pid} >/dev/full"], status)
            assert "cannot write to standard output: No space left" in said


def test_a_process_that_does_not_use_weft_is_no_job():
    assert "has not started Weft" in run(["./weft", "why", os.getpid()], 4)
