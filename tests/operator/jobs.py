"""Ranks that a test starts, watches and stops."""
import contextlib
import json
import os
import socket
import subprocess
import time
from tempfile import TemporaryFile

from commands import SOURCE, run

CONTROL = SOURCE / "tests/efa/control"


def until(what, holds):
    give_up = time.monotonic() + 60
    while not (found := holds()):
        assert time.monotonic() < give_up, f"gave up waiting until {what}"
        time.sleep(0.05)
    return found


def ask(rank):
    said = run(["./weft", "stats", "--json", rank.pid], None)
    return json.loads(said)["processes"][0] if said.startswith("{") else {"devices": []}


def device_once(what, rank, holds):
    """Polls the rank until a device with a peer satisfies `holds`, and returns that device."""
    return until(what, lambda: next((one for one in ask(rank)["devices"]
                                     if one["peers"] and holds(one)), None))


def moving(rank):
    return device_once("data moves", rank, lambda one: one["peers"][0]["sent_messages"] > 100)


class Rank:
    def __init__(self, command, variables):
        self.output = TemporaryFile("w+")
        self.process = subprocess.Popen(command, env=os.environ | variables, stdout=self.output,
                                        stderr=subprocess.STDOUT)
        self.pid = self.process.pid

    def log(self):
        """Returns what the rank has printed so far, without moving the offset that it writes at."""
        return os.pread(self.output.fileno(), 1 << 24, 0).decode(errors="replace")

    def finish(self, status):
        self.process.wait(120)
        text = self.log()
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
