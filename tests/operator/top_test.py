"""Tests of `weft top` in a pseudo-terminal."""
import os
import re
import signal
import subprocess
import sys

import pytest

from jobs import device_once, launch
from terminal import in_terminal

# With these long timeouts, a rank that a test stops is not taken for dead.
JOB = {"WEFT_RAILS": "lo,lo,lo,lo", "WEFT_PEER_TIMEOUT": "100", "WEFT_RAIL_TIMEOUT": "10000",
       "SLURM_JOB_ID": "812"}
PAGE_DOWN = "\033[6~"


@pytest.fixture(scope="module")
def idle():
    """The PID of a process that has started Weft, and ends when its input is closed."""
    script = """if True:
        import ctypes, sys
        table = (ctypes.c_void_p * 2).in_dll(ctypes.CDLL("./libnccl-net-weft.so"),
                                             "ncclNetPlugin_v9")
        print(ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(table[1])(None), flush=True)
        sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"0\n"
        yield process.pid


def ranks_in(lines):
    """Returns the ranks of the table of processes, in their order on the screen."""
    return [int(found[1]) for line in lines if (found := re.match(r"(\d) +\d+ .*812 ", line))]


def test_top_fits_eight_ranks_puts_trouble_first_follows_a_resize_and_quits_on_q(scratch):
    with launch("bench all-reduce -b 8 -e 8 -w 0 -n 1000000", [JOB] * 8) as ranks:
        for rank in ranks:
            device_once("data moves", rank,
                        lambda one: any(peer["sent_messages"] > 30 for peer in one["peers"]))
        command = ["./weft", "top", "-n", "120", *(rank.pid for rank in ranks)]
        # A shell may export its size, which is out of date after a resize.
        with in_terminal(scratch, command, LINES="24", COLUMNS="80") as terminal:
            terminal.once_it_shows(r"8 processes(.*\n)+7 +\d+ .*812 .* \d[\d.]* K?i?B")
            os.kill(ranks[5].pid, signal.SIGSTOP)
            lines = terminal.once_it_shows(
                r"8 in trouble\nrank 5 does not answer.*\n(rank \d is stalled.*\n){7}\n"
                r"rank .*colls/s\n5 .* no answer .*\n(\d .* stalled .*\n){7}\nprocess +rail.*\n"
                r"(rank \d +rail \d lo +up .*\n){2}q quits")
            assert sorted(ranks_in(lines)) == list(range(8))
            assert len(lines) == 24 and max(map(len, lines)) <= 80
            assert "sends/s" not in "".join(lines)

            terminal.press(PAGE_DOWN * 9)
            terminal.once_it_shows(r"waits for(.*\n)+q quits. Lines \d+ to (\d+) of \2:")

            terminal.resize(130, 150)
            terminal.once_it_shows(r"\AWeft on(.*\n)+process +rail .* sends/s ")
            terminal.resize(60, 15)
            lines = terminal.once_it_shows(r"^and 6 more(.*\n)+q quits. Lines 1 to 14 ")
            assert len(lines) == 15 and max(map(len, lines)) <= 60 and len(ranks_in(lines)) == 8

            assert not terminal.echoes()
            terminal.press("q")
            assert terminal.exit_status() == 0
            assert terminal.echoes() and "\033[1l" in terminal.received


def test_q_does_not_wait_for_the_next_screen(scratch, idle):
    with in_terminal(scratch, ["./weft", "top", "-n", "1", "-i", "600", idle]) as terminal:
        terminal.once_it_shows("Weft on")
        terminal.press("q")
        assert terminal.exit_status() == 0


def test_top_needs_no_keyboard_and_leaves_its_last_screen_on_the_terminal(scratch, idle):
    with in_terminal(scratch, ["./weft", "top", "-n", "1", idle], keyboard=False) as terminal:
        assert terminal.exit_status() == 0
        during, after = terminal.received.split("\033[1l")
    assert "Ctrl-C" in during and "Weft on" in after


def test_an_unknown_terminal_gets_plain_screens_and_a_remedy(scratch, idle):
    with in_terminal(scratch, ["./weft", "top", "-n", "1", idle], TERM="unheard-of") as terminal:
        assert terminal.exit_status() == 0
    assert "Remedy: set TERM" in terminal.received and "Weft on" in terminal.received


def test_an_error_is_printed_after_the_terminal_has_been_restored(scratch):
    with in_terminal(scratch, ["./weft", "top", os.getpid()]) as terminal:
        assert terminal.exit_status() == 1
        assert terminal.echoes()
    assert "has not started Weft" in terminal.received.split("\033[1l")[1]
