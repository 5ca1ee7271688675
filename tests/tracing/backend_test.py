"""Tests of what this build's tracing back ends emit. Run them under tests/tracing/isolate.

If BACKENDS is set, it lists the back ends that the build must have.
"""
import os
import re
import socket
from collections import Counter
from pathlib import Path

import pytest

import recorders
from commands import SOURCE, run

BUILT = recorders.built_backends()
LIBRARY = "./libnccl-net-weft.so"
KIB, MIB = 1 << 10, 1 << 20

# The fields of each event, as docs/profiling.md documents them.
END = {"self", "peer", "sending", "connection", "communicator"}
TRANSFER = END | {"tag", "sequence", "bytes", "protocol"}
PART = TRANSFER | {"rail", "nic"}
RANGES = {"send": TRANSFER, "recv": TRANSFER, "wait_for_grant": TRANSFER, "wire": TRANSFER,
          "back_pressure": TRANSFER, "flush": TRANSFER, "stripe": PART, "eager": PART,
          "connect": END, "register": {"bytes", "on_gpu"}, "deregister": {"bytes", "on_gpu"},
          "reopen": {"ingress"}}
INSTANTS = {"arrival": PART, "abandon": TRANSFER, "open_rail": {"rail", "nic"}, "accept": END,
            "close": END | {"messages", "bytes"}, "error": END | {"cause"},
            "init": {"self", "job", "communicator"}}


def workload(name):
    return ["tests/tracing/workload", f"--gtest_filter={name}"]


def counts_in(output):
    return re.findall(r"counts (.*)", output)


def traces(scratch, name, only=None, **variables):
    """Yields a trace of the named workload from each back end, or from the back end `only`.

    Every range in a trace must have ended, and every event must have its documented fields.
    """
    backends = [backend for backend in BUILT if only in (None, backend)]
    assert backends, "the test lacks the mark needs_backend"
    for backend in backends:
        trace = getattr(recorders, backend)(scratch, workload(f"Workload.{name}"), **variables)
        assert trace.events, f"{backend} recorded nothing"
        assert trace.open == {}
        for event in trace.events:
            assert set(event.fields) == (RANGES if event.is_range else INSTANTS)[event.name]
        yield trace


def test_the_build_has_the_back_ends_asked_for_and_nothing_of_the_others():
    assert sorted(BUILT) == sorted(os.environ.get("BACKENDS", " ".join(BUILT)).split())
    symbols = run(["nm", "--demangle", LIBRARY])
    for header in (SOURCE / "include/tracing_impl/backends").glob("*.h"):
        assert (header.stem, header.stem in symbols.lower()) == (header.stem, header.stem in BUILT)
    if not re.search(r"^CXXFLAGS = .*-O0", Path("Makefile").read_text(), re.MULTILINE):
        assert bool(re.search(r"trace::|Tracer", symbols)) == bool(BUILT)
    assert "nvToolsExt" not in run(["readelf", "--dynamic", LIBRARY])


def test_these_tests_and_the_manual_know_every_event():
    header = (SOURCE / "include/tracing_impl/events.h").read_text()
    names = set(re.findall(r' name = "(\w+)"', header))
    assert names == set(RANGES | INSTANTS)
    manual = (SOURCE / "docs/profiling.md").read_text()
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_counts_are_the_same_whether_or_not_anything_records(scratch):
    counts = counts_in(run(workload("Workload.EveryKindOfTransfer")))
    assert len(counts) == 2
    # tests/suites/table.py compares this file with that of the build without a back end.
    Path("tests/tracing/counts").write_text("\n".join(counts))
    for trace in traces(scratch, "EveryKindOfTransfer") if BUILT else []:
        assert counts_in(trace.output) == counts


def test_nccls_profiler_is_told_of_transfers():
    assert "[  PASSED  ] 2 tests" in run(workload("Profiler.*"))


def check_transfers(trace, protocol):
    early = [100, 0] if protocol == "rdma" else []
    sends = trace.named("send")
    assert ([send["bytes"] for send in sends] ==
            [8, 8] + early + [MIB, 300 * KIB, 20 * KIB, 30 * KIB] + 33 * [16 * KIB])
    assert [event["bytes"] for event in trace.named("eager")] == early
    assert [send.transfer[1:] for send in sends if send["tag"]] == [(6, 0), (5, 0), (5, 1)]
    assert (Counter(recv.transfer for recv in trace.named("recv")) ==
            Counter({send.transfer for send in sends}))

    for send in sends:
        def its(*names):
            return [event for event in trace.named(*names) if event.transfer == send.transfer]
        (wire,), (recv,), parts = its("wire"), its("recv"), its("stripe", "eager")
        assert send["protocol"] == protocol
        assert (send["peer"], send["sending"], recv["sending"]) == (recv["self"], 1, 0)
        assert send["self"].endswith(f":{send.pid}")
        assert sum(part["bytes"] for part in parts) == send["bytes"]
        sent, arrived = (sorted((part["rail"], part["nic"], part["bytes"]) for part in side)
                         for side in (parts, its("arrival")))
        assert sent == arrived
        assert all(send.start <= wait.start <= wait.end <= wire.start
                   for wait in its("wait_for_grant"))
        assert all(send.start <= wire.start <= part.start <= part.end <= wire.end <= send.end
                   for part in parts)
        assert all(recv.start <= arrival.start <= recv.end for arrival in its("arrival"))
        if send["bytes"] == MIB:
            (wait,) = its("wait_for_grant")
            assert wait.start < recv.start < wait.end
            assert len(parts) == (2 if protocol == "rdma" else 1)

    assert trace.named("abandon") == []
    (refusal,) = [event for event in trace.named("back_pressure") if not event["sending"]]
    assert refusal.transfer == sends[-1].transfer
    for close, counts in zip(trace.named("close"), counts_in(trace.output), strict=True):
        assert [close["bytes"], close["messages"]] == [int(word) for word in counts.split()[1:3]]
    assert ([event["connection"] for event in trace.named("connect", "accept")] ==
            2 * [sends[0]["connection"]])
    assert [event["bytes"] for event in trace.named("register")] == [MIB, 4 * MIB]
    assert [event["rail"] for event in trace.named("open_rail")] == [0, 1]


@pytest.mark.needs_backend
def test_each_send_has_its_phases_its_stripes_and_its_receive(scratch):
    for protocol in ("rdma", "tagged"):
        for trace in traces(scratch, "EveryKindOfTransfer", WEFT_PROTOCOL=protocol):
            check_transfers(trace, protocol)


@pytest.mark.needs_backend
def test_events_give_the_job_the_rank_and_the_communicator(scratch):
    last = 2 ** 64 - 1
    for trace in traces(scratch, "TwoCommunicatorsOnOneWorker"):
        assert ([(init["job"], init["communicator"]) for init in trace.named("init")] ==
                [("77120", 11), ("77120", last)])
        for event in trace.named("init", "send"):
            assert event["self"].endswith(f":{event.pid} (rank 5)")
        for name in ("connect", "accept", "send", "recv", "arrival"):
            assert [event["communicator"] for event in trace.named(name)] == [11, last], name


@pytest.mark.needs_backend
def test_tags_past_the_limit_are_traced_without_a_sequence(scratch):
    for trace in traces(scratch, "TwentyTags"):
        for name in ("send", "recv"):
            assert ([event["sequence"] for event in trace.named(name)] ==
                    16 * [0] + 4 * [-1] + 16 * [1] + 4 * [-1])


@pytest.mark.needs_backend
def test_errors_show_and_aborts_leave_no_range_open(scratch):
    for trace in traces(scratch, "AbortsAndErrors"):
        errors = trace.named("error")
        assert [error["connection"] != 0 for error in errors] == [True, True, True, False]
        assert "1048576" in errors[0]["cause"] and "type 77" in errors[3]["cause"], errors
        assert [len(trace.named(name)) for name in ("connect", "send", "recv")] == [4, 3, 2]
        given_up = {(event.transfer, event["sending"]) for event in trace.named("abandon")}
        never_done = trace.named("send")[:2] + trace.named("recv")[:1]
        assert given_up >= {(event.transfer, event["sending"]) for event in never_done}, given_up
        assert trace.named("reopen") and trace.named("deregister")


@pytest.mark.needs_backend
def test_tracing_survives_reloads_of_the_plugin(scratch):
    for trace in traces(scratch, "Reloads"):
        assert [send["bytes"] for send in trace.named("send")] == [1012, 1006, 1010]


@pytest.mark.needs_backend
def test_tracing_survives_forks(scratch):
    for trace in traces(scratch, "Forks"):
        assert [send["bytes"] for send in trace.named("send")] == [1001, 1002, 1003]
        assert len({send.pid for send in trace.named("send")}) == 2
    if "lttng" in BUILT:
        (trace,) = traces(scratch, "Forks", "lttng", LD_PRELOAD="liblttng-ust-fork.so.1")
        assert len({send.pid for send in trace.named("send")}) == 2


@pytest.mark.needs_backend("nvtx")
def test_nvtx_has_rows_colours_and_a_named_thread(scratch):
    (trace,) = traces(scratch, "EveryKindOfTransfer", "nvtx")
    assert trace.spelt_out == ("WEFT_NVTX_HAS_SCHEMAS=0" in Path("Makefile").read_text())
    assert trace.threads == ["weft-backstop"]
    colours = {(event.name, event.colour) for event in trace.events}
    assert len(colours) == len({name for name, _ in colours})
    assert len(colours) == len({colour for _, colour in colours})
    for event in trace.named("stripe", "eager", "arrival"):
        assert event.row == f"rail {event['rail']}: lo"
    for name, row in (("send", "send to {}"), ("recv", "recv from {}"),
                      ("wire", "send to {}: phases")):
        for event in trace.named(name):
            assert event.row == row.format(event["peer"])

    (trace,) = traces(scratch, "EveryKindOfTransfer", "nvtx", ROWS=" Connection\r")
    for event in trace.named("send", "recv", "wire", "stripe", "arrival"):
        direction = "send to" if event["sending"] else "recv from"
        assert event.row == f"{direction} {event['peer']}, connection {event['connection']}"


@pytest.mark.needs_backend("nvtx")
def test_nvtx_spells_the_fields_out_for_a_tool_without_schemas(scratch):
    (trace,) = traces(scratch, "EveryKindOfTransfer", "nvtx", NVTX_CORE_ONLY="1")
    assert trace.spelt_out
    check_transfers(trace, "rdma")


@pytest.mark.needs_backend("nvtx")
def test_odd_characters_in_a_hosts_name_do_not_break_the_trace(scratch):
    assert "TRACING_TESTS_ISOLATED" in os.environ, "this would rename the real host"
    socket.sethostname(b'a"b\\c<\xff')
    for schemas in ({}, {"NVTX_CORE_ONLY": "1"}):
        (trace,) = traces(scratch, "Reloads", "nvtx", **schemas)
        assert {send["self"].split(":")[0] for send in trace.named("send")} == {'a"b\\c<?'}
