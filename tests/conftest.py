"""Fixtures and hooks that all the Python tests share. The tests run in the root of a build."""
import tempfile
from pathlib import Path

import pytest

from suites import results

# pytest explains a failed assertion in a helper module only if it is told of the module.
pytest.register_assert_rewrite("host", "recorders")


@pytest.fixture
def scratch():
    """An empty folder. Unlike tmp_path it is deleted after the test, since traces are large."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def pytest_deselected(items):
    """Records the tests that this run leaves out, so that some other job must run them."""
    results.record("", [results.Result("unselected", f"{item.location[0]}::{item.name}")
                        for item in items])
