"""Runs a command under each tracing back end, and reads what it recorded into a common form."""
import functools
import json
import re
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

from commands import run


def built_backends():
    """Returns the names of the tracing back ends that configure chose for this build."""
    return re.findall(r"backends/(\w+)\.h", Path("include/tracing_impl/selected.h").read_text())


@dataclass
class Event:
    name: str
    fields: dict
    start: int
    pid: int
    is_range: bool
    end: int = None
    row: str = None
    colour: int = None

    def __getitem__(self, name):
        return self.fields[name]

    @property
    def transfer(self):
        return self["connection"], self["tag"], self["sequence"]


@dataclass
class Trace:
    output: str
    events: list = field(default_factory=list)
    threads: list = field(default_factory=list)
    spelt_out: bool = False  # True if NVTX got the fields as JSON text, and not as a payload.
    # The ranges that have begun and not yet ended, by process and range id.
    open: dict = field(default_factory=dict)

    def add(self, event, range_id):
        self.events.append(event)
        if event.is_range:
            assert (event.pid, range_id) not in self.open
            self.open[event.pid, range_id] = event

    def end(self, pid, range_id, when):
        # Ending a range that is not open raises KeyError, which fails the test.
        self.open.pop((pid, range_id)).end = when

    def named(self, *names):
        return [event for event in self.events if event.name in names]


def nvtx(scratch, command, **variables):
    record = scratch / "nvtx.jsonl"
    record.write_text("")
    tool = str(Path("tests/tracing/injection.so").resolve())
    trace = Trace(run(command, NVTX_INJECTION64_PATH=tool, NVTX_RECORD=str(record), **variables))
    rows, latest = {}, {}
    for call in map(json.loads, record.read_text().splitlines()):
        if call["call"] == "row":
            rows[call["pid"], call["category"]] = call["name"]
        elif call["call"] == "thread":
            assert call["thread"] == call["tid"]
            trace.threads.append(call["name"])
        elif call["call"] == "end":
            trace.end(call["pid"], call["range"], call["time"])
        elif "text" in call:
            event, scalar = latest.pop(call["tid"])
            (event.fields,) = json.loads(call["text"]).values()
            assert scalar == event.fields.get("bytes")
            trace.spelt_out = True
        else:
            assert call["domain"] == "weft"
            fields = {key[6:]: value for key, value in call.items() if key.startswith("field.")}
            event = Event(call["name"], fields, call["time"], call["pid"], call["call"] == "begin",
                          row=rows[call["pid"], call["category"]], colour=call["colour"])
            latest[call["tid"]] = event, call.get("scalar")
            trace.add(event, call["range"])
    return trace


LTTNG_LINE = re.compile(r"\[(\d+)\.(\d+)\] .* weft:(\w+): \{.*?\}, \{ vpid = (\d+) \}, \{ (.*) \}")
LTTNG_FIELD = re.compile(r'(\w+) = (-?\d+|"(?:[^"\\]|\\.)*")')


@functools.cache
def start_lttng_daemon():
    """Returns once the daemon is ready. The daemon ends with the tests' PID namespace."""
    subprocess.run(["lttng-sessiond", "--no-kernel", "--daemonize", "--group", "root"],
                   check=True, timeout=60)


def lttng(scratch, command, **variables):
    start_lttng_daemon()
    folder = scratch / f"lttng-{time.monotonic_ns()}"
    control = ["lttng", "--no-sessiond"]
    for step in (f"create {folder.name} --output {folder}",
                 "enable-channel -u weft --blocking-timeout=inf",
                 "enable-event -u -c weft weft:*", "add-context -u -c weft -t vpid", "start"):
        run(control + step.split())
    trace = Trace(run(command, LTTNG_UST_ALLOW_BLOCKING="1", LTTNG_UST_REGISTER_TIMEOUT="-1",
                      **variables))
    run(control + ["destroy"])
    for line in run(["babeltrace2", "--clock-seconds", folder]).splitlines():
        seconds, nanoseconds, name, pid, text = LTTNG_LINE.fullmatch(line).groups()
        fields = {key: value[1:-1] if value[0] == '"' else int(value)
                  for key, value in LTTNG_FIELD.findall(text)}
        range_id, when = fields.pop("range"), int(seconds + nanoseconds)
        if name == "end":
            trace.end(int(pid), range_id, when)
        else:
            trace.add(Event(name, fields, when, int(pid), range_id != 0), range_id)
    return trace
