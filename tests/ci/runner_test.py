"""Tests that the runner in tests/suites fails whenever a test fails or does not run."""
import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from commands import SOURCE, run
from suites import labels, model, results
from suites.model import Command, GoogleTest, Machine, Prerequisite, Pytest, Script, Suite
from suites.results import Result
from suites.table import SUITES

LABELLED_SOURCE = """\
// Labels of every test here: transfer
TEST(A, Plain) {}
// Labels: slow
TEST(A, Slow) {}
// Labels: needs-efa
TEST_P(A,
       OnEfa) {}
"""
LINES = {"Plain": 2, "Slow": 4, "OnEfa/p5": 7}

# This script answers GoogleTest's options. To run a test, it evaluates $BODY.
FAKE_GOOGLETEST = """\
#!/bin/sh
file=${2#*:}
report() { echo "<testsuites>$1</testsuites>" >"$file"; }
pass() { report '<testcase name="T" status="run"/>'; }
if [ "$1" = --gtest_list_tests ]; then cp listing "$file"; else eval "$BODY"; fi
"""


@pytest.fixture(autouse=True)
def build(scratch, monkeypatch):
    """Makes `scratch` both the source tree and a build, with a fake GoogleTest program."""
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(model, "SOURCE", scratch)
    monkeypatch.setenv("TEST_RESULTS", str(scratch / "results"))
    Path("tests").mkdir()
    Path("Makefile").touch()
    Path("tests/a_test.cpp").write_text(LABELLED_SOURCE)
    tests = [{"name": name, "file": "../tests/a_test.cpp", "line": LINES[name]} for name in LINES]
    Path("listing").write_text(json.dumps({"testsuites": [{"name": "A", "testsuite": tests}]}))
    write_script("gtest", FAKE_GOOGLETEST)


def write_script(path, text):
    Path(path).write_text(text)
    Path(path).chmod(0o755)


def suite_of(program=GoogleTest("./gtest"), **options):
    return Suite("job", "build", "suite", program, **options)


def outcomes(suite):
    return [result.outcome for case in suite.cases() for result in case.run(Path("case.log"))]


def outcomes_of_test(body):
    return outcomes(suite_of(any_of=("slow",), environment={"BODY": body}))


@pytest.mark.parametrize("options, selected", [
    ({}, ["Plain", "Slow"]),
    ({"any_of": ("slow",)}, ["Slow"]),
    ({"any_of": ("transfer",), "none_of": ("slow",)}, ["Plain"]),
    ({"machine": Machine(provides=frozenset(["needs-efa"]))}, ["Plain", "Slow", "OnEfa/p5"]),
    ({"machine": Machine(provides=frozenset(["needs-efa"])), "none_of": ("p5",)},
     ["Plain", "Slow"])])
def test_labels_and_the_machine_choose_the_tests(options, selected):
    assert [case.name for case in suite_of(**options).cases()] == [f"suite/A.{x}" for x in selected]
    assert Path("results").read_text().count("unselected") == len(LINES) - len(selected)


@pytest.mark.parametrize("options", [
    {"none_of": ("transfer",)}, {"any_of": ("slow", "abort")}, {"none_of": ("abort",)},
    {"program": GoogleTest("./absent")}, {"program": GoogleTest("false")}])
def test_a_selection_or_a_label_that_matches_no_test_fails(options):
    assert outcomes(suite_of(environment={"BODY": "pass"}, **options)) == ["failed"]


@pytest.mark.parametrize("text", ["// Labels: slwo\nTEST(A, B) {}",
                                  "// Labels: slow\n\nTEST(A, B) {}",
                                  "// Labels slow\nTEST(A, B) {}"])
def test_a_misspelt_or_misplaced_label_is_refused(scratch, text):
    (scratch / "b.cpp").write_text(text)
    with pytest.raises(ValueError, match="b.cpp:1"):
        labels.read(scratch / "b.cpp")


def test_a_googletest_test_passes_or_skips_by_its_report():
    assert outcomes_of_test("pass") == ["passed"]
    skip = """report '<testcase name="T"><skipped message="why"/></testcase>'"""
    assert outcomes_of_test(skip) == ["skipped"]


@pytest.mark.parametrize("body", [
    pytest.param("""report '<testcase name="T"><failure/></testcase>'""", id="reports-a-failure"),
    pytest.param("pass; exit 3", id="fails-after-its-report"),
    pytest.param("pass; kill -KILL $$", id="is-killed"),
    pytest.param("(sleep 0.1; pass) & exit 1", id="leaves-a-child-to-report"),
    pytest.param("exit 0", id="exits-before-its-report"),
    pytest.param("report ''", id="runs-no-test"),
    pytest.param("""report '<testcase name="T" status="notrun"/>'""", id="is-disabled")])
def test_a_googletest_test_fails_although_it_passed_in_an_earlier_run(body):
    assert outcomes_of_test("pass") == ["passed"]
    assert "failed" in outcomes_of_test(body)


def test_a_command_is_judged_by_its_exit_status():
    assert outcomes(suite_of(Command("true"))) == ["passed"]
    assert outcomes(suite_of(Command("false"))) == ["failed"]


@pytest.mark.parametrize("body, expected", [
    ("report passed; report skipped", ["passed", "skipped"]),
    ("report passed; exit 3", ["passed", "failed"]),
    ("report failed", ["failed"]),
    ("echo ok", ["failed"])])
def test_a_script_must_report_a_case_and_exit_with_0(body, expected):
    write_script("tests/s.sh", "#!/bin/sh\n"
                 f"report() {{ printf '%s\\tcase\\t\\n' $1 >>\"$CASE_RESULTS\"; }}\n{body}\n")
    assert outcomes(suite_of(Script("s.sh"))) == expected


@pytest.mark.parametrize("text, expected", [
    ("def test_a(): pass\ndef test_b(): assert False", ["passed", "failed"]),
    ("def test_a(): __import__('os')._exit(0)", ["failed"]),
    ("", ["failed"])])
def test_a_python_file_must_run_a_test_and_reach_its_end(text, expected):
    Path("tests/a_test.py").write_text(text)
    assert outcomes(suite_of(Pytest("a_test.py"))) == expected


def test_a_suite_without_its_prerequisite_is_one_skip():
    assert outcomes(suite_of(prerequisites=(Prerequisite(lambda: False, "why"),))) == ["skipped"]


def test_a_test_that_no_job_ran_fails_only_a_run_of_all_jobs():
    results.record("first", [Result("skipped", "ran-later", "why"), Result("unselected", "never"),
                             Result("skipped", "always-skipped", "why"),
                             Result("skipped", "excused", "it needs NCCL_ABI_TABLE")])
    results.record("second", [Result("passed", "ran-later")])
    assert run([sys.executable, results.__file__, "results"]).endswith(
        "\n1 passed, 0 failed, 3 skipped\n")
    said = run([sys.executable, results.__file__, "--require-all", "results"], 1)
    assert re.findall("no job ran (.*)", said) == ["always-skipped", "never"]


def test_pytest_runs_all_of_a_jobs_suites_and_fails_if_one_does_or_there_is_none():
    shutil.copytree(SOURCE / "tests/suites", "tests/suites", copy_function=shutil.copyfile)
    os.chmod("tests/suites", 0o755)
    shutil.copy(SOURCE / "tests/commands.py", "tests")
    Path("tests/suites/table.py").write_text("""if True:
        from suites.model import Command, Suite
        SUITES = [Suite("good", "b", "s", Command("true"), alone=True),
                  Suite("bad", "b", "first", Command("sh", "-c", "echo the cause; false")),
                  *(Suite("bad", "b", str(n), Command("true")) for n in range(4))]""")
    runner = [sys.executable, "-m", "pytest", "tests/suites", "-n", "auto"]
    run([*runner, "--job=good"])
    assert "\nthe cause\n" in run([*runner, "--job=bad"], 1)
    assert "has no suite" in run([*runner, "--job=good", "--build=other"], 1)
    assert run([sys.executable, results.__file__, "results"], 1).endswith(
        "FAILED in bad/first: bad/first\n5 passed, 1 failed, 0 skipped\n")


def test_the_table_has_every_job_and_every_program_and_no_name_twice():
    names = [(suite.job, suite.name) for suite in SUITES]
    assert len(names) == len(set(names))
    jobs = set(run([SOURCE / "scripts/test", "--list"]).split())
    assert {suite.job for suite in SUITES} == jobs - {"lint"}

    table, tests = (SOURCE / "tests/suites/table.py").read_text(), SOURCE / "tests"
    programs = [str(path.relative_to(tests)) for path in tests.rglob("*_test.*")
                if path.suffix in (".py", ".sh") and path.parent.name != "suites"]
    for makefile in tests.rglob("*.am"):
        for line in re.findall(r"check_PROGRAMS \+=(.*)", makefile.read_text()):
            programs += [word for word in line.split() if word.endswith("_test")]
    assert [program for program in programs if program not in table] == []


def test_a_makefile_that_lists_its_test_files_by_name_lists_them_all():
    for makefile in (SOURCE / "tests").rglob("*.am"):
        listed = set(re.findall(r"\btests/[\w/]+_test\.cpp", makefile.read_text()))
        for folder in {Path(name).parent for name in listed} - {Path("tests/plugin")}:
            found = {str(path.relative_to(SOURCE)) for path in (SOURCE / folder).glob("*_test.cpp")}
            assert found <= listed, makefile
