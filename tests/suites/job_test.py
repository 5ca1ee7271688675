"""The one pytest function that runs every case of a job. conftest.py supplies its parameters."""
from pathlib import Path

import pytest

from suites.results import record

# A failure shows this many of the last lines of its log.
SHOWN_LINES = 300


def test(suite, case):
    log = Path("logs", suite.job, f"{case.name}.log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    results = case.run(log)
    record(f"{suite.job}/{suite.name}", results)
    failures = [f"{test} failed: {reason or 'see above'}"
                for outcome, test, reason in results if outcome == "failed"]
    if failures:
        shown = log.read_text(errors="replace").splitlines()[-SHOWN_LINES:]
        pytest.fail("\n".join([*shown, *failures, f"The log is {log.resolve()}"]), pytrace=False)
    if all(result.outcome == "skipped" for result in results):
        pytest.skip(results[0].reason)
