"""Runs the commands that the Python tests check."""
import os
import subprocess
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]


def run(command, status=0, **variables):
    """Returns what the command printed on both streams.

    The command must exit with `status`, unless `status` is None. `variables` are added to its
    environment.
    """
    done = subprocess.run([str(word) for word in command], env=os.environ | variables, timeout=120,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True,
                          errors="replace")
    assert status in (None, done.returncode), f"{command} gave {done.returncode}:\n{done.stdout}"
    return done.stdout
