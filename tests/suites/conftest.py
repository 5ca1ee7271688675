"""Makes pytest run the rows of table.py that belong to one job."""
import os
import resource

import pytest

from commands import SOURCE
from suites.table import SUITES

# No more programs than this run at once, because each has ranks that poll without sleeping.
LANES = 2


def pytest_addoption(parser):
    parser.addoption("--job", default="check", help="the job of scripts/test whose suites to run")
    parser.addoption("--build", help="run only the job's suites for the build of this name")


def pytest_configure():
    # Many tests fail a connection or end a process on purpose, which should leave no files.
    os.environ["WEFT_EVENTS_DIR"] = "none"
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The tests that compare the docs with the code find the source tree by `srcdir`.
    os.environ.update(srcdir=str(SOURCE), PYTHONDONTWRITEBYTECODE="1")


def chosen_suites(config):
    return [suite for suite in SUITES if suite.job == config.getoption("job")
            and config.getoption("build") in (None, suite.build)]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Answers `-n auto`. With 0 workers, pytest runs the cases itself, in the table's order."""
    return 0 if any(suite.alone for suite in chosen_suites(config)) else LANES


def pytest_generate_tests(metafunc):
    pairs = [pytest.param(suite, case, id=case.name)
             for suite in chosen_suites(metafunc.config) for case in suite.cases()]
    if not pairs:
        pytest.fail("tests/suites/table.py has no suite for this job and build", pytrace=False)
    metafunc.parametrize("suite, case", pairs)
