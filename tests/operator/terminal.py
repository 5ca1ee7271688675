"""Runs a command in a pseudo-terminal, and keeps track of what the terminal would show."""
import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import subprocess
import termios

from commands import run
from jobs import until

# A terminal with so few abilities that Terminal can interpret all that ncurses sends to it.
DESCRIPTION = r"""plain|a terminal for tests,
    clear=\E[J, el=\E[K, cup=\E[%p1%d;%p2%dH, smcup=\E[1h, rmcup=\E[1l, knp=\E[6~,
"""


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        self.received = ""
        self.process = None
        self.resize(80, 24)

    def resize(self, columns, rows):
        self.columns, self.rows = columns, rows
        fcntl.ioctl(self.ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(self, keys):
        os.write(self.ours, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.theirs)[3] & termios.ECHO)

    def read(self):
        while select.select([self.ours], [], [], 0)[0]:
            self.received += os.read(self.ours, 1 << 16).decode()
        return self.received

    def lines(self):
        """Returns the rows of the screen. Text that overflows makes them too many or too long."""
        grid, row, column = {}, 0, 0
        for down, across, action, letter in re.findall(
                r"\033\[(\d*);?(\d*)([A-Za-z]|$)|([^\033])", self.read().split("\033[J")[-1]):
            if action == "H":
                row, column = int(down), int(across)
            elif action == "K":
                grid[row] = grid.get(row, "")[:column]
            elif letter == "\r":
                column = 0
            elif letter == "\n":
                row += 1
            elif letter:
                old = grid.get(row, "").ljust(column)
                grid[row] = old[:column] + letter + old[column + 1:]
                column += 1
        return [grid.get(row, "").rstrip() for row in range(max(grid, default=0) + 1)]

    def once_it_shows(self, pattern):
        """Waits until the screen matches and its last row has been drawn, and returns its rows."""
        def matching():
            lines = self.lines()
            assert self.process.poll() is None, self.received
            whole = len(lines) >= self.rows and "quits" in lines[self.rows - 1]
            return whole and re.search(pattern, "\n".join(lines), re.M) and lines
        try:
            return until(f"the screen shows {pattern}", matching)
        except AssertionError as error:
            raise AssertionError("\n".join([str(error), *self.lines()])) from None

    def exit_status(self):
        until("the command ends", lambda: self.read() and self.process.poll() is not None)
        self.read()
        return self.process.returncode


@contextlib.contextmanager
def in_terminal(folder, command, keyboard=True, **variables):
    """Starts the command in a terminal of 80 by 24, and kills it afterwards."""
    (folder / "plain.ti").write_text(DESCRIPTION)
    run(["tic", "-o", folder, folder / "plain.ti"])
    terminal = Terminal()
    terminal.process = subprocess.Popen(
        [str(word) for word in command], stdin=terminal.theirs if keyboard else subprocess.DEVNULL,
        stdout=terminal.theirs, stderr=terminal.theirs, start_new_session=True,
        # Only the controlling terminal of a process sends it SIGWINCH.
        preexec_fn=lambda: fcntl.ioctl(1, termios.TIOCSCTTY, 0),
        env=os.environ | {"TERM": "plain", "TERMINFO": str(folder)} | variables)
    try:
        yield terminal
    finally:
        terminal.process.kill()
        terminal.process.wait()
        os.close(terminal.ours)
        os.close(terminal.theirs)
