"""Ranks that a test starts, watches and stops."""
import contextlib
import os
import socket
import subprocess
import time
from tempfile import TemporaryFile

from commands import SOURCE

CONTROL = SOURCE / "tests/efa/control"


def until(what, holds):
    give_up = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < give_up, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


class Rank:
    def __init__(self, command, variables):
        self.output = TemporaryFile("w+")
        self.process = subprocess.Popen(command, env=os.environ | variables, stdout=self.output,
                                        stderr=subprocess.STDOUT)
        self.pid = self.process.pid

    def finish(self, status):
        self.process.wait(120)
        self.output.seek(0)
        text = self.output.read()
        assert self.process.returncode == status, f"it gave {self.process.returncode}:\n{text}"
        return text


@contextlib.contextmanager
def launch(words, settings, program="./weft"):
    """Starts one rank for each dictionary of variables in `settings`, and kills them all after."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        root = f"127.0.0.1:{spare.getsockname()[1]}"
    ranks = [Rank([program, *words.split(), "--root", root],
                  {"RANK": str(rank), "WORLD_SIZE": str(len(settings)), **variables})
             for rank, variables in enumerate(settings)]
    try:
        yield ranks
    finally:
        for rank in ranks:
            rank.process.kill()
            rank.process.wait()
