"""Gives the operator's commands a clean environment, and an emulated EFA machine on request."""
import os
import sys
from pathlib import Path

import pytest

from commands import SOURCE, run

# True in the second pytest that pytest_pyfunc_call starts, whose variables are the emulator's.
ON_EFA = "OPERATOR_TEST_ON_EFA" in os.environ

if not ON_EFA:
    for name in list(os.environ):
        if (name.startswith(("NCCL_", "WEFT_", "OFI_NCCL_"))
                or name in ("FI_PROVIDER", "RANK", "WORLD_SIZE")):
            del os.environ[name]
    os.environ.update(NCCL_SOCKET_IFNAME="lo", NCCL_CONF_FILE="/dev/null", WEFT_EVENTS_DIR="none")


def pytest_pyfunc_call(pyfuncitem):
    """Runs a test that is marked on_efa in a second pytest, under tests/efa/run."""
    marker = pyfuncitem.get_closest_marker("on_efa")
    if marker is None or ON_EFA:
        return None
    if not Path("tests/efa/machine").exists():
        pytest.skip("the emulated EFA device is not built")
    said = run([SOURCE / "tests/efa/run", "--build", ".", *marker.args, "--", sys.executable,
                "-m", "pytest", f"{pyfuncitem.path}::{pyfuncitem.name}"], OPERATOR_TEST_ON_EFA="1")
    assert "1 passed" in said, said
    return True
