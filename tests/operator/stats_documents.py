"""Makes documents in the form of `weft stats --json`, for states that are hard to bring about."""
import json
import tempfile
from pathlib import Path

from commands import run

EFA_COUNTERS = ("retrans_pkts", "retrans_timeout_events", "rx_drops", "retrans_bytes",
                "unresponsive_remote_events", "impaired_remote_conn_events", "tx_pkts")


def traffic(messages=0):
    return {"sent_bytes": messages << 10, "received_bytes": 0, "sent_messages": messages,
            "received_messages": 0, "retries": 0, "failovers": 0,
            "send_latency": {"sum_s": messages / 1024, "buckets": [0] * 10 + [messages] + [0] * 13}}


def efa(**changes):
    return {"answered": True, **dict.fromkeys(EFA_COUNTERS, 0)} | changes


def rail(**changes):
    return {"name": "rdmap1s0-rdm", "state": "up", "standby": False, "efa": efa(),
            **traffic()} | changes


def peer(**changes):
    return {"name": "node9:7", "rank": 9, "id": "0x900", **traffic(),
            "receiver_wait_s": 0} | changes


def pending(**changes):
    return {"operation": "receive", "peer": "node9:7", "peer_rank": 9, "peer_id": "0x900",
            "connection": 0, "bytes": 8, "waits_for": "send", "rails": [], "stalled_s": 0,
            "peer_silent": False} | changes


def device(**changes):
    return {"name": "rdmap1s0-rdm", "stuck": False, "failed_connections": 0, "registered_bytes": 0,
            "registered_buffers": 0, "rails": [rail()], "peers": [peer()], "pending": [],
            "pending_omitted": 0} | changes


def communicator(**changes):
    return {"id": "0xfedcba9876543210", "rank": 1, "ranks": 16, "collectives": 0} | changes


def process(**changes):
    return {"host": "node1", "pid": 7, "command": "python3", "job": "812", "rank": 1, "id": "0x100",
            "name": "node1:7", "version": "0.1.0", "problem": None,
            "communicators": [communicator()], "devices": [device()]} | changes


def silent_process(**changes):
    return process(problem="does not answer", communicators=[], devices=[], **changes)


def document(*processes, unreadable_pids=()):
    return {"hosts": [{"name": host, "unreadable_pids": list(unreadable_pids),
                       "proc_hides_others": False}
                      for host in sorted({one["host"] for one in processes})],
            "processes": list(processes)}


def merge(folder, documents, *flags, status=0):
    """Writes each document to a file, and returns what `weft stats --merge` prints for them."""
    own = Path(tempfile.mkdtemp(dir=folder))
    paths = [own / f"{number}.json" for number in range(len(documents))]
    for path, one in zip(paths, documents):
        path.write_text(json.dumps(one))
    return run(["./weft", "stats", *flags, "--merge", *paths], status)


def samples(metrics):
    """Returns the values in Prometheus's text format by series, none of which may be repeated."""
    pairs = [line.rsplit(" ", 1) for line in metrics.splitlines() if line.startswith("weft_")]
    assert len(dict(pairs)) == len(pairs), metrics
    return {series: float(value) for series, value in pairs}
