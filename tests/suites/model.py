"""What a row of table.py consists of, and how a row's tests are listed, run and judged.

Every verdict comes from an exit status and a report that the program writes, and never from its
log. All of this code runs in the root of a build.
"""
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable, NamedTuple
from xml.etree import ElementTree

from commands import SOURCE
from suites import labels
from suites.results import Result, record

# This limit ends a hung program. The tests have shorter deadlines of their own.
LIMIT_SECONDS = 3600


class Prerequisite(NamedTuple):
    """Something that a machine may lack. A suite that lacks one counts as one skipped test."""
    is_met: Callable[[], object]
    reason: str


class Machine(NamedTuple):
    """What a suite's program runs on."""
    # The command that makes the machine, and then runs the words that follow it.
    command: tuple = ()
    # The labels of labels.NEEDS that the machine satisfies.
    provides: frozenset = frozenset()
    prerequisites: tuple = ()


class Case(NamedTuple):
    """One process for pytest to schedule. `run` takes a path for the log, and returns Results."""
    name: str
    run: Callable[[Path], list]


@dataclass
class Suite:
    """One program on one machine, in one job of scripts/test."""
    job: str
    # The folder under build/ in which the program runs.
    build: str
    name: str
    program: object
    machine: Machine = Machine()
    # A GoogleTest test is selected if it has one of `any_of`, or `any_of` is empty, and has none
    # of `none_of`. A parameterised test also has its parameter's name as a label.
    any_of: tuple = ()
    none_of: tuple = ()
    environment: dict = field(default_factory=dict)
    prerequisites: tuple = ()
    # True if the suite needs both processors, or must follow the row above it. The suites of its
    # job and build then run one at a time.
    alone: bool = False

    def cases(self):
        """Lists the processes to run. A mistake in listing them becomes a case that fails."""
        whole = f"{self.job}/{self.name}"
        for is_met, reason in self.machine.prerequisites + self.prerequisites:
            if not is_met():
                return [Case(self.name, lambda log: [Result("skipped", whole, reason)])]
        try:
            return self.program.cases(self)
        except (OSError, ValueError) as error:
            failure = Result("failed", whole, str(error))
            return [Case(self.name, lambda log: [failure])]

    def execute(self, command, log, **variables):
        """Runs a command on the suite's machine, and returns its exit status."""
        words = [str(word) for word in (*self.machine.command, *command)]
        with log.open("w") as output:
            print("$", *words, file=output, flush=True)
            process = subprocess.Popen(
                words, stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                env=os.environ | self.environment | variables, start_new_session=True)
        try:
            return process.wait(LIMIT_SECONDS)
        finally:
            # Ranks that outlived their test would spin, and slow down the tests that follow.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def judge(name, status, reported):
    """Adds a failure to a process's reported Results, if they hide that something went wrong."""
    if any(result.outcome == "failed" for result in reported):
        return reported
    if status != 0:
        return [*reported, Result("failed", name, f"exit status {status}")]
    return reported or [Result("failed", name, "it ran no test, or exited before its report")]


def fresh(path):
    """Returns the absolute path for a report, having removed that of an earlier run."""
    path.unlink(missing_ok=True)
    return path.resolve()


def read_junit(report, name_of):
    """Reads the XML that GoogleTest and pytest write once their last test has ended."""
    if not report.exists():
        return []
    results = []
    for test in ElementTree.fromstring(report.read_text(errors="replace")).iter("testcase"):
        name, skip = name_of(test.get("name")), test.find("skipped")
        if test.find("failure") is not None or test.find("error") is not None:
            results.append(Result("failed", name))
        elif skip is not None:
            # GoogleTest puts the file and the line before the reason.
            results.append(Result("skipped", name, re.sub(r"^\S+:\d+\n", "", skip.get("message"))))
        elif test.get("status") != "notrun":
            results.append(Result("passed", name))
    return results


def provided_by_build():
    sanitized = "-fsanitize=" in Path("Makefile").read_text()
    return {"needs-sanitizer" if sanitized else "needs-no-sanitizer"}


class GoogleTest(NamedTuple):
    """A GoogleTest program. Each selected test gets a process, so that a crash costs only one."""
    path: str

    def cases(self, suite):
        tests = self.list_tests(suite)
        for label in suite.any_of + suite.none_of:
            if not any(label in names for names in tests.values()):
                raise ValueError(f"no test of {self.path} has the label {label}")
        unmet = labels.NEEDS - suite.machine.provides - provided_by_build()
        chosen = [test for test, names in tests.items()
                  if (not suite.any_of or names.intersection(suite.any_of))
                  and names.isdisjoint([*unmet, *suite.none_of])]
        if not chosen:
            raise ValueError(f"the suite selects no test of {self.path}")
        record(f"{suite.job}/{suite.name}",
               [Result("unselected", self.qualified(test)) for test in tests if test not in chosen])
        return [Case(f"{suite.name}/{test}", functools.partial(self.run, suite, test))
                for test in chosen]

    def qualified(self, test):
        return f"{Path(self.path).name}::{test}"

    def list_tests(self, suite):
        """Returns the labels of each of the program's tests, by the test's full name."""
        with tempfile.TemporaryDirectory(dir=".") as folder:
            log, listing = Path(folder, "log"), fresh(Path(folder, "tests.json"))
            if suite.execute([self.path, "--gtest_list_tests", f"--gtest_output=json:{listing}"],
                             log) != 0:
                raise ValueError(f"{self.path} cannot list its tests:\n{log.read_text()}")
            groups = json.loads(listing.read_text(errors="replace"))["testsuites"]
        tests = {}
        for group in groups:
            for test in group["testsuite"]:
                source = SOURCE / test["file"][test["file"].rindex("tests/"):]
                parameter = set(test["name"].split("/")[1:])
                tests[f"{group['name']}.{test['name']}"] = (
                    labels.of_test(source, test["line"]) | parameter)
        return tests

    def run(self, suite, test, log):
        report, name = fresh(log.with_suffix(".xml")), self.qualified(test)
        status = suite.execute(
            [self.path, f"--gtest_filter={test}", f"--gtest_output=xml:{report}"], log)
        return judge(name, status, read_junit(report, lambda _: name))


class Command:
    """A command that is one test, which passes if the command exits with 0."""

    def __init__(self, *words):
        self.words = words

    def cases(self, suite):
        return [Case(suite.name, functools.partial(self.run, suite))]

    def run(self, suite, log):
        name, status = f"{suite.job}/{suite.name}", suite.execute(self.words, log)
        return judge(name, status, [Result("passed", name)] if status == 0 else [])


class Script(Command):
    """A shell script under tests/, with its arguments, which reports cases of its own.

    For each case the script appends a line to the file that CASE_RESULTS names. The line has the
    outcome, the case's name and the reason for a skip, with tabs between them.
    """

    def run(self, suite, log):
        script, *arguments = self.words
        report = fresh(log.with_suffix(".tsv"))
        report.touch()
        status = suite.execute([SOURCE / "tests" / script, *arguments], log,
                               CASE_RESULTS=str(report))
        rows = [line.split("\t") for line in report.read_text().splitlines()]
        return judge(script, status, [Result(outcome, f"{script}::{case}", reason)
                                      for outcome, case, reason in rows])


class Pytest(Command):
    """A Python file under tests/, with options for pytest.

    The file gets a pytest of its own, because it may need namespaces or load the libraries.
    """

    def run(self, suite, log):
        file, *options = self.words
        report = fresh(log.with_suffix(".xml"))
        status = suite.execute([sys.executable, "-m", "pytest", "-v", f"--junitxml={report}",
                                SOURCE / "tests" / file, *options], log)
        return judge(file, status, read_junit(report, lambda test: f"{file}::{test}"))
