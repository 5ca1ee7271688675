"""Writes synthetic exports of Nsight Systems, and runs `weft trace` on them."""
import json
import sqlite3

from commands import run

MS = 1_000_000
SENDER, RECEIVER = "a:1", "b:2"


class Export:
    """A synthetic Nsight export, with only the columns that the command reads.

    Its clock is `ahead` nanoseconds ahead, and runs `clock_rate` times as fast as true time. With
    `spelt_out`, each event's fields follow it as text, as they do where NVTX has no schemas.
    """

    def __init__(self, path, ahead=0, spelt_out=False, duration=10**12, utc=0):
        self.path, self.ahead, self.spelt_out, self.duration = path, ahead, spelt_out, duration
        self.clock_rate = 1
        self.database = sqlite3.connect(path, isolation_level=None)
        self.database.executescript(f"""
            PRAGMA synchronous = OFF;
            PRAGMA journal_mode = MEMORY;
            CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
            CREATE TABLE ANALYSIS_DETAILS AS SELECT {duration} AS duration;
            CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT {utc} AS utcEpochNs;
            CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, jsonText,
                                      globalTid DEFAULT {5 << 24}, domainId DEFAULT 1);
            INSERT INTO NVTX_EVENTS (start, eventType, text) VALUES (0, 75, 'weft');
            INSERT INTO NVTX_EVENTS (start, eventType, text, domainId)
                VALUES (0, 75, 'NCCL', 2);""")

    def row(self, *values):
        self.database.execute("INSERT INTO NVTX_EVENTS (start, end, eventType, text, textId,"
                              " jsonText) VALUES (?, ?, ?, ?, ?, ?)", values)

    def add_nccl(self, name, start, payload=None, length=0.001):
        """Adds a range of NCCL's. Times are in milliseconds."""
        name_id = self.database.execute("INSERT INTO StringIds VALUES (NULL, ?)", [name]).lastrowid
        self.database.execute(
            "INSERT INTO NVTX_EVENTS (start, end, eventType, textId, jsonText, domainId)"
            " VALUES (?, ?, 59, ?, ?, 2)",
            [round(start * MS) + self.ahead, round((start + length) * MS) + self.ahead, name_id,
             payload and json.dumps(payload)])

    def add(self, name, start, end, sequence=0, /, **fields):
        """Times are in milliseconds. An end of None makes a mark, and "open" an unended range."""
        sending = name not in ("recv", "arrival", "flush")
        ranks = (SENDER, RECEIVER) if sending else (RECEIVER, SENDER)
        fields = {"self": ranks[0] + "\0\0", "peer": ranks[1], "sending": int(sending), "tag": 0,
                  "connection": 2**64 - 7, "sequence": sequence, "bytes": 1000} | fields
        schema = "failure" if name == "error" else "part" if "rail" in fields else "transfer"
        text = json.dumps({schema: fields})
        name_id = self.database.execute("INSERT INTO StringIds VALUES (NULL, ?)", [name]).lastrowid
        start = round(start * MS * self.clock_rate) + self.ahead
        if end:
            end = 10**16 if end == "open" else round(end * MS * self.clock_rate) + self.ahead
        self.row(start, end, 60 if end else 34, None, name_id, None if self.spelt_out else text)
        if self.spelt_out:
            self.row(start, None, 34, text, None, None)


def weft_trace(*arguments, status=0):
    return run(["./weft", "trace"] + [getattr(word, "path", word) for word in arguments], status)


def analysed(*exports):
    return json.loads(weft_trace("--json", *exports))
