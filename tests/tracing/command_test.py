"""Tests of `weft trace` on synthetic exports, whose times make the answers exact."""
import random

from exports import MS, RECEIVER, SENDER, Export, analysed, weft_trace


def transfer(sender, receiver, sequence, offered, posted, flights, done_early=False):
    """Adds one message's events. isend comes at `offered` ms, and irecv at `posted` ms.

    The stripe on rail i takes flights[i] ms. With `done_early`, the sender's stripes end at once
    and so hide their flight, as they do over TCP.
    """
    left = max(offered, posted)
    ends = [left + (0.01 if done_early else flight) for flight in flights]
    sender.add("send", offered, max(ends), sequence, bytes=1000 * len(flights))
    if posted > offered:
        sender.add("wait_for_grant", offered, left, sequence)
    receiver.add("recv", posted, left + max(flights), sequence)
    for rail, flight in enumerate(flights):
        sender.add("stripe", left, ends[rail], sequence, rail=rail, nic=f"out{rail}")
        receiver.add("arrival", left + flight, None, sequence, rail=rail, nic=f"in{rail}")


def milliseconds(path):
    return {cause: time / MS for cause, time in path["time_ns"].items() if time}


def test_each_instant_between_two_ranks_is_attributed_to_exactly_one_cause(scratch):
    for spelt_out in (False, True):
        both = Export(scratch / f"{spelt_out}.sqlite", spelt_out=spelt_out)
        transfer(both, both, 0, offered=10, posted=50, flights=[4, 6])
        transfer(both, both, 1, offered=70, posted=52, flights=[4, 4])
        both.add("flush", 74, 75, 1)
        both.add("back_pressure", 72, 77, 1)
        result = analysed(both)
        (path,) = result["paths"]
        assert (milliseconds(path) ==
                {"total": 67, "wire": 10, "flush": 1, "back_pressure": 2,
                 "late_receiver": 40, "late_sender": 14})
        assert ([path[key]
                 for key in ("sender", "receiver", "transfers", "bytes", "late_receiver")] ==
                [SENDER, RECEIVER, 2, 4000, True])
        assert ([(rail["nic"], rail["busy_ns"] / MS) for rail in path["rails"]] ==
                [("out0", 8), ("out1", 10)])
        assert ([(one["duration_ns"] / MS, one["late_receiver_ns"] / MS, one["connection"])
                 for one in result["slowest"]] ==
                [(46, 40, str(2**64 - 7)), (4, 0, str(2**64 - 7))])
        assert "Late receiver: b:2 kept a:1 waiting for 40.0 ms, which is 60%" in weft_trace(both)


def test_a_slow_rail_is_not_taken_for_a_late_receiver_whatever_the_clocks_say(scratch):
    for seed in range(8):
        chance = random.Random(seed)
        slow = chance.randrange(4)
        sender = Export(scratch / f"sender{seed}", ahead=chance.randrange(10**11))
        receiver = Export(scratch / f"receiver{seed}", ahead=chance.randrange(10**11))
        for i in range(12):
            flights = [20 if rail == slow else chance.uniform(0.1, 1) for rail in range(4)]
            transfer(sender, receiver, i, 20 * i + 1, 20 * i + 20, flights, done_early=True)
        (path,) = analysed(*chance.sample([sender, receiver], 2))["paths"]
        assert [rail["rail"] for rail in path["rails"] if rail["slow"]] == [slow]
        assert 234 < milliseconds(path)["wire"] < 241 and not path["late_receiver"], path
    assert f"Slow rail: rail {slow} (out{slow}) from a:1 to b:2" in weft_trace(sender, receiver)
    assert f"Slow rail: rail {slow} (in{slow})" in weft_trace(receiver)
    assert "Receives of b:2: every wait for a grant counts" in weft_trace(sender)


def test_clocks_that_drift_do_not_turn_a_late_sender_into_wire_time(scratch):
    sender, receiver = Export(scratch / "sender"), Export(scratch / "receiver", ahead=7 * 10**9)
    receiver.clock_rate = 1 + 20e-6
    for i in range(300):
        transfer(sender, receiver, i, offered=200 * i + 50, posted=200 * i, flights=[1])
    (path,) = analysed(sender, receiver)["paths"]
    assert 295 < milliseconds(path)["wire"] < 305 and path["late_sender"], path


def test_a_stripe_that_lands_before_its_receive_does_not_hide_the_late_receiver(scratch):
    sender, receiver = Export(scratch / "sender"), Export(scratch / "receiver", ahead=7 * 10**9)
    sender.add("send", 1, 2)
    sender.add("stripe", 1, 2, rail=0, nic="n")
    receiver.add("arrival", 2, None, rail=0, nic="n")
    receiver.add("recv", 52, 53)
    path = milliseconds(analysed(sender, receiver)["paths"][0])
    assert (path["wire"], path["late_receiver"]) == (1, 50)


def test_with_only_eager_sends_the_hosts_wall_clocks_are_trusted(scratch):
    sender, receiver = Export(scratch / "sender", utc=MS), Export(scratch / "receiver", ahead=MS)
    sender.add("send", 1, 2)
    sender.add("eager", 1, 2, rail=0, nic="n")
    receiver.add("recv", 52, 53)
    receiver.add("arrival", 53, None, rail=0, nic="n")
    assert milliseconds(analysed(sender, receiver)["paths"][0])["late_receiver"] == 50


def test_nobody_is_blamed_for_a_time_when_they_were_not_recorded(scratch):
    sender = Export(scratch / "sender", duration=10 * MS)
    receiver = Export(scratch / "receiver", duration=900 * MS)
    transfer(sender, receiver, 0, 1, 1, [1])
    receiver.add("recv", 20, "open", 1)
    assert (milliseconds(analysed(sender, receiver)["paths"][0]) ==
            {"total": 881, "wire": 1, "other": 880})
    assert "The other end of 1 transfers" in weft_trace(sender, receiver)


def test_only_the_first_of_a_chain_of_waiting_ranks_is_late(scratch):
    ring = Export(scratch / "ring")
    for rank in range(4):
        ranks = f"n:{rank}", f"n:{(rank + 1) % 4}"
        offered = 500 + (rank - 2) % 4  # Rank 2 starts late, and each of the others follows it.
        posted = 499 if rank == 1 else 1
        ring.add("recv", posted, offered + 1, connection=rank, self=ranks[1], peer=ranks[0])
        ring.add("send", offered, offered + 1, connection=rank, self=ranks[0], peer=ranks[1])
    assert [path["sender"] for path in analysed(ring)["paths"] if path["late_sender"]] == ["n:2"]


def test_a_dead_rail_is_named_even_after_an_abort(scratch):
    both = Export(scratch / "both")
    both.add("send", 1, 900.01)
    both.add("abandon", 900.005, None)
    both.add("stripe", 1, 2, rail=0, nic="good")
    both.add("stripe", 1, 900, rail=1, nic="dead")
    text = weft_trace(both)
    assert "Stuck: b:2 had not seen what a:1 sent on rail 1 (dead), after 899 ms" in text, text
    assert "Unfinished: 1" in text, text


def test_a_lost_grant_is_not_the_senders_fault(scratch):
    both = Export(scratch / "both", duration=900 * MS)
    both.add("recv", 1, "open", 0)
    both.add("recv", 1, "open", 1)
    both.add("send", 2, "open", 0)
    assert (milliseconds(analysed(both)["paths"][0]) ==
            {"total": 899, "late_sender": 1, "other": 898})


def test_one_stall_does_not_make_a_rail_slow(scratch):
    both = Export(scratch / "both")
    for i in range(12):
        transfer(both, both, i, 100 * i, 100 * i, [1, 90 if i == 5 else 1, 1])
    assert "No rail or rank stands out" in weft_trace(both)


def test_an_eager_send_that_waits_for_its_receive_is_no_wire_time(scratch):
    both = Export(scratch / "both")
    both.add("send", 1, 2)
    both.add("eager", 1, 2, rail=0, nic="n")
    both.add("recv", 30, 31)
    both.add("arrival", 31, None, rail=0, nic="n")
    assert (milliseconds(analysed(both)["paths"][0]) ==
            {"total": 30, "wire": 1, "late_receiver": 28, "other": 1})


def test_a_hang_and_an_error_are_named(scratch):
    both = Export(scratch / "both", duration=900 * MS)
    transfer(both, both, 0, 1, 1, [1])
    both.add("send", 10, "open", 1)
    both.add("send", 11, 12, -1)
    both.add("error", 20, None, cause="\x1b[31m\"é")
    text = weft_trace(both)
    for part in ("Unfinished: 1, at a close", "Late receiver: b:2 kept a:1 waiting for 890 ms",
                 'Error at a:1, with b:2: ?[31m"??', "1 sends and receives, because"):
        assert part in text, text


def test_a_receivers_report_alone_shows_its_waits_and_the_top_flag_shortens_lists(scratch):
    receiver = Export(scratch / "receiver")
    for peer in range(5):
        receiver.add("recv", 1, 2 + peer, connection=peer, peer=f"c:{peer}")
    text = weft_trace(receiver, "--top", " 2")
    assert "and 3 more" in text and "c:4" in text and "c:2" not in text, text
    assert ([milliseconds(path) for path in analysed(receiver)["paths"]][0] ==
            {"total": 5, "other": 5})


def test_each_wrong_file_is_named_with_its_remedy(scratch):
    def export(name, script=""):
        made = Export(scratch / name)
        transfer(made, made, 0, 1, 1, [1])
        made.database.executescript(script)
        return made.path

    (scratch / "run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report" * 100)
    (scratch / "empty").touch()
    whole = export("whole").read_bytes()
    (scratch / "cut").write_bytes(whole[:len(whole) // 2])
    export("none", "DROP TABLE NVTX_EVENTS")
    export("foreign", "UPDATE NVTX_EVENTS SET text = 'NCCL' WHERE eventType = 75")
    export("bare", "UPDATE NVTX_EVENTS SET jsonText = NULL")
    export("torn", "UPDATE NVTX_EVENTS SET jsonText = substr(jsonText, 1, 30)")
    export("typed", "UPDATE NVTX_EVENTS SET jsonText = '{\"transfer\": {\"sending\": []}}'")
    export("far", f"UPDATE NVTX_EVENTS SET start = {-2**63}")
    for name, said in {"absent": "No such file", ".": "not a plain file",
                       "run.nsys-rep": "nsys export", "empty": "not an export", "cut": "malformed",
                       "none": "--with-nvtx", "foreign": "no events of Weft's",
                       "bare": "--include-json true", "torn": "damaged", "typed": "damaged",
                       "far": "impossible time"}.items():
        text = weft_trace(scratch / "whole", scratch / name, status=1)
        assert said in text and str(scratch / name) in text and "Remedy" in text, text
    assert "both hold" in weft_trace(scratch / "whole", scratch / "whole", status=1)
    assert not (scratch / "absent").exists()
    assert (scratch / "whole").read_bytes() == whole
    for arguments in ([], ["x", "--top", "0"], ["x", "--top", "-1"]):
        weft_trace(*arguments, status=2)


def test_fields_are_read_whatever_their_order_spacing_and_escapes(scratch):
    both = Export(scratch / "both")
    transfer(both, both, 0, 1, 1, [1])
    both.database.execute("UPDATE NVTX_EVENTS SET jsonText = ? WHERE start = 1000000 AND textId IN "
                          "(SELECT id FROM StringIds WHERE value = 'send')", [r"""
        { "transfer" : { "bytes" : 1000, "new": [1.5, {"x": null}, "]"], "sequence": 0, "tag": 0,
          "connection": 18446744073709551609, "sending": 1, "peer": "b:2",
          "self": "\u0061\"\\\/\n\ud83d\ude00:1\u0000rest\\" } }"""])
    (path,) = analysed(both)["paths"]
    assert (path["sender"], path["transfers"], path["unjoined"]) == ('a"\\/?????:1', 1, 0)


def test_events_whose_fields_follow_as_text_are_paired_in_any_order_of_rows(scratch):
    both = Export(scratch / "both", spelt_out=True)
    for i in range(3):
        transfer(both, both, i, 10 * i + 1, 10 * i + 2, [1, 3])
    in_order = analysed(both)
    # Nsight may store ranges apart from marks. The added rowid gives each row a time of its own.
    both.database.executescript("""
        UPDATE NVTX_EVENTS SET start = start + rowid;
        UPDATE NVTX_EVENTS SET rowid = rowid + 1000 WHERE eventType = 60;""")
    (path,) = analysed(both)["paths"]
    assert (path["transfers"], path["bytes"], path["unjoined"]) == (3, 6000, 0)
    assert abs(path["time_ns"]["wire"] - in_order["paths"][0]["time_ns"]["wire"]) < 1000
