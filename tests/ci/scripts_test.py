"""Tests of scripts/test itself. Each gives a copy of the scripts some stages of its own."""
import itertools
import re
import shutil
import subprocess
import time

import pytest

from commands import SOURCE, run


@pytest.fixture
def copy(scratch):
    for folder in ("scripts", "tests/suites"):
        shutil.copytree(SOURCE / folder, scratch / folder)
    (scratch / "tests/nccl").mkdir()
    for file in ("tests/commands.py", "tests/nccl/packages.sh"):
        shutil.copy(SOURCE / file, scratch / file)
    return scratch


def with_stages(copy, stages):
    """Adds to the last file that scripts/test sources, and returns the script's path."""
    with open(copy / "scripts/stages/reading.sh", "a") as file:
        file.write(f"install_missing() {{ :; }}\n{stages}\n")
    return copy / "scripts/test"


def wait_for(path):
    deadline = time.monotonic() + 60
    while not path.exists():
        assert time.monotonic() < deadline, f"{path} never appeared"
        time.sleep(0.05)


@pytest.mark.parametrize("body", [
    pytest.param("false; echo went on", id="a-command"),
    pytest.param("value=$(false; echo later); echo went on", id="a-command-substitution"),
    pytest.param("kill -KILL $BASHPID", id="a-killed-shell"),
    pytest.param("mkdir -p build/b; run_suites soak b; echo went on", id="a-job-without-suites")])
def test_a_failure_ends_its_job_and_fails_the_run_but_later_jobs_still_run(copy, body):
    script = with_stages(copy, f"stage_soak() {{ {body}; }}; stage_fuzz() {{ echo later job; }}")
    said = run([script, "soak", "fuzz"], 1)
    assert "went on" not in said and "later job" in said
    assert "These jobs failed: soak\n" in said and re.search(r"fuzz took \d+ s\n", said)
    assert said.endswith("\n0 passed, 1 failed, 0 skipped\n")


@pytest.mark.parametrize("prepare, background, status", [
    (":", ":", 0), ("false", ":", 1), (":", "sleep 0.2; false; true", 1)])
def test_a_job_runs_its_stage_only_if_its_background_work_succeeds(copy, prepare, background,
                                                                   status):
    script = with_stages(copy, f"prepare_tsan() {{ {prepare}; }}; stage_tsan() {{ echo staged; }}\n"
                               f"background_tsan() {{ {background}; }}")
    assert ("staged" in run([script, "tsan"], status)) == (status == 0)


def test_a_run_that_is_stopped_stops_its_background_work(copy):
    script = with_stages(copy, """prepare_tsan() { :; }
        background_tsan() {
          sh -c 'trap "touch stopped; exit" TERM; touch started; sleep 30 & wait'
          true
        }""")
    with subprocess.Popen([script, "tsan"]) as process:
        wait_for(copy / "started")
        process.terminate()
    wait_for(copy / "stopped")


def test_a_tracing_variant_follows_its_compilers_plain_build(copy):
    script = with_stages(copy, 'stage_variant() { echo "built $1-$2"; }')
    said = run([script, "gcc-nvtx", "clang-none", "clang-lttng", "gcc-none"])
    assert re.findall("built (.*)", said) == ["gcc-none", "gcc-nvtx", "clang-none", "clang-lttng"]


def test_only_a_run_of_all_jobs_fails_for_a_test_that_was_always_skipped(copy):
    script = with_stages(copy, r"""unset -f background_{lint,asan,tsan}
        for job in "${jobs[@]}" variant; do eval "stage_$job() { :; }"; done
        stage_efa() { printf 'skipped\tefa/p5\tA.B\twhy\n' >>"$TEST_RESULTS"; }""")
    assert run([script, "ci"]).endswith("\n0 passed, 0 failed, 1 skipped\n")
    assert "no job ran A.B" in run([script, "all"], 1)


@pytest.mark.parametrize("before, ci, status, message", [
    ("micromamba() { false; }", "", 1, "could not be installed"),
    ("PATH=/absent", "true", 1, "is not installed"),
    ("PATH=/absent", "", 0, "0 failed, 1 skipped")])
def test_conda_forge_is_skipped_only_without_micromamba_and_outside_ci(copy, before, ci, status,
                                                                       message):
    script = with_stages(copy, f"stage_fuzz() {{ {before}\n"
                               "require_from_conda_forge libfabric libfabric2; echo went on; }")
    said = run([script, "fuzz"], status, CI=ci)
    assert message in said and "went on" not in said


def test_each_compiler_has_a_job_for_each_combination_of_tracing_back_ends():
    backends = sorted({path.stem for pattern in ("include/tracing_impl/backends/*",
                                                 "src/tracing_impl/*.cpp")
                       for path in SOURCE.glob(pattern)})
    combinations = [list(chosen) or ["none"] for count in range(len(backends) + 1)
                    for chosen in itertools.combinations(backends, count)]
    jobs = run([SOURCE / "scripts/test", "--list"]).split()
    for compiler in ("gcc-", "clang-"):
        variants = [sorted(job.removeprefix(compiler).split("+"))
                    for job in jobs if job.startswith(compiler)]
        assert sorted(variants) == sorted(combinations)
