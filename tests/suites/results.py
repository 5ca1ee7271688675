"""Collects the outcome of every test in one run of scripts/test, and sums them up.

Usage: results.py [--require-all] FILE

The file has a line for each outcome, with four fields between tabs: the outcome, the suite, the
test and the reason. With --require-all, a test that no job ran makes the exit status 1.
"""
import os
import sys
from collections import Counter
from typing import NamedTuple

# A test may be skipped in every job only if its reason contains one of these texts. Each names
# something that the project cannot supply.
EXCUSES = (
    "NCCL_ABI_TABLE",  # The table is measured from NCCL's headers, and is not ours to ship.
    "NCCL_TESTS_LOGS",  # The logs were published by other people.
    "ALL_REDUCE_PERF",  # Building nccl-tests takes NVIDIA's compiler.
    "OTHER_NCCL",  # The newest NCCL has no package that can run without a GPU.
    "--with-cuda",  # CUDA's and NCCL's headers come with NVIDIA's toolkit.
    "Debian's unstable suite",  # That suite drops a release of NCCL once it has a newer one.
    "loopback has no IPv6",  # The kernel or the container decides whether there is IPv6.
    "only root",  # The tests do not ask for root.
)


class Result(NamedTuple):
    # "passed", "failed", "skipped", or "unselected" for a test that a suite's labels left out.
    outcome: str
    # A test has the same name in every job that runs it.
    test: str
    reason: str = ""


def record(suite, results):
    """Appends to the file that TEST_RESULTS names, if any. Several processes may do so at once."""
    if path := os.environ.get("TEST_RESULTS"):
        with open(path, "ab", buffering=0) as file:
            for outcome, test, reason in results:
                fields = outcome, suite, test, " ".join(reason.split())[:300]
                file.write(("\t".join(fields) + "\n").encode())


def never_run(results):
    """Returns the tests that neither passed nor failed in any job, and that have no excuse."""
    settled = {test for outcome, test, reason in results
               if outcome in ("passed", "failed") or any(text in reason for text in EXCUSES)}
    return sorted({result.test for result in results} - settled)


def summarise(path, require_all):
    with open(path, encoding="utf-8") as file:
        rows = [line.rstrip("\n").split("\t") for line in file]
    results = [Result(outcome, test, reason) for outcome, _, test, reason in rows]
    reasons = Counter(result.reason for result in results if result.outcome == "skipped")
    for reason, count in sorted(reasons.items()):
        print(f"Skipped {count}: {reason}")
    for outcome, suite, test, _ in rows:
        if outcome == "failed":
            print(f"FAILED in {suite}: {test}")
    missed = never_run(results) if require_all else []
    for test in missed:
        print(f"FAILED: no job ran {test}")
    totals = Counter(result.outcome for result in results)
    failed = totals["failed"] + len(missed)
    print(f"{totals['passed']} passed, {failed} failed, {totals['skipped']} skipped")
    return failed == 0


if __name__ == "__main__":
    sys.exit(not summarise(sys.argv[-1], "--require-all" in sys.argv))
