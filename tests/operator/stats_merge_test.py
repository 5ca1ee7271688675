"""Tests of `weft stats --merge`, and through it of each form of output."""
import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

from commands import run
from stats_documents import (communicator, device, document, efa, merge, peer, pending, process,
                             rail, samples, silent_process, traffic)


def test_merging_keeps_every_field_and_orders_the_processes_by_job_and_rank(scratch):
    busy = device(failed_connections=2, registered_bytes=2**64 - 1, pending_omitted=3,
                  rails=[rail(state="slow", efa=efa(rx_drops=5, retrans_pkts=None), **traffic(4)),
                         rail(name="eth1", state="out", standby=True, efa=None)],
                  peers=[peer(name="h" * 64 + ":4194304", receiver_wait_s=1.5),
                         peer(name="others", rank=None, id=None)],
                  pending=[pending(rails=[0, 1], stalled_s=12.345, peer_silent=True)])
    first = process(host="node2", rank=2, id="0x200", devices=[busy])
    second = silent_process(rank=10)
    third = process(job="900", rank=0, id="0x300", communicators=[communicator(ranks=None)])
    said = merge(scratch, [document(third, second), document(first)], "--json", status=3)
    assert json.loads(said) == document(first, second, third)


def test_merged_text_begins_with_the_troubles_of_all_hosts(scratch):
    stalled = process(devices=[device(pending=[pending(stalled_s=12)])])
    slow = process(host="node2", rank=2, id="0x200", devices=[device(rails=[
        rail(state="slow", efa=efa(retrans_pkts=41, retrans_timeout_events=None, rx_drops=43))])])
    silent = silent_process(host="node9", rank=9, id="0x900")
    neighbour = process(rank=8, id="0x800", devices=[device(pending=[
        pending(stalled_s=12), pending(operation="send", stalled_s=11, peer_silent=True)])])
    said = merge(scratch, [document(one) for one in (stalled, slow, silent, neighbour)], status=3)
    assert said.splitlines()[:4] == [
        "Process 7 (python3) on node9, rank 9 of job 812: does not answer",
        "Process 7 (python3) on node2, rank 2 of job 812: finds rail 0 rdmap1s0-rdm slow",
        "Process 7 (python3) on node1, rank 8 of job 812: is stalled for 11 s in a send with "
        "rank 9 on node9, which is silent",
        "Process 7 (python3) on node1, rank 1 of job 812: is stalled for 12 s in a receive with "
        "rank 9 on node9"]
    assert "Communicator 0xfedcba9876543210: rank 1 of 16, 0 collectives entered" in said
    assert re.search(r"rail 0 rdmap1s0-rdm +slow .* 41 +- +43$", said, re.M), said


def test_a_process_that_is_in_two_documents_keeps_its_last_entry():
    old, new = (process(communicators=[communicator(collectives=count)]) for count in (1, 2))
    done = subprocess.run(["./weft", "stats", "--json", "--merge", "-"], check=True, timeout=60,
                          input=f"{json.dumps(document(old))}\n{json.dumps(document(new))}\n",
                          text=True, stdout=subprocess.PIPE)
    assert json.loads(done.stdout) == document(new)


def test_processes_peers_and_devices_with_the_same_names_stay_apart(scratch):
    twins = device(peers=[peer(id="0xa00"), peer(id="0xb00")], pending=[pending(peer_id="0xb00")])
    documents = [document(process(id="0x100", devices=[twins, twins])),
                 document(process(id="0x200", devices=[twins]))]
    series = samples(merge(scratch, documents, "--prometheus", "--per-peer"))
    names = [name.split("{")[0] for name in series]
    assert names.count("weft_up") == 2
    assert names.count("weft_peer_sent_bytes_total") == 6
    assert names.count("weft_efa_rx_drops_total") == 1
    said = merge(scratch, documents)
    assert said.count("peer node9:7 (rank 9) id 0xa00") == 3
    assert said.count("with node9:7 (rank 9) id 0xb00,") == 3


def test_the_number_of_series_depends_on_the_peers_only_with_per_peer(scratch):
    def count(peers, *flags):
        many = device(peers=[peer(id=hex(number + 1)) for number in range(peers)])
        return len(samples(merge(scratch, [document(process(devices=[many]))], "--prometheus",
                                 *flags)))
    assert count(10) == count(1)
    assert count(10, "--per-peer") == count(10) + 10 * 33


def test_a_counter_that_the_driver_lacks_has_no_series(scratch):
    old_driver = device(rails=[rail(efa=efa(retrans_pkts=None, rx_drops=5))])
    metrics = merge(scratch, [document(process(devices=[old_driver]))], "--prometheus")
    assert 'weft_efa_rx_drops_total{host="node1",nic="rdmap1s0-rdm"} 5\n' in metrics
    assert "weft_efa_retrans_pkts_total" not in metrics


def test_escapes_in_a_file_do_not_reach_the_terminal_or_break_a_label(scratch):
    documents = [document(process(job='a"\\\n\033[2J', command="\033[2J"))]
    assert "\033" not in merge(scratch, documents)
    assert r'weft_up{weft_job="a\"\\??[2J",rank="1",' in merge(scratch, documents, "--prometheus")


def with_device(**changes):
    return json.dumps(document(process(devices=[device(**changes)])))


BAD_FILES = {
    "it is empty": "\n",
    "parse error at line 1": with_device()[:50],
    "invalid literal": with_device() + "\nsrun: error",
    "the document is not an object": "[" * 50000 + "]" * 50000,
    ".processes is missing": '{"findings": []}',
    ".processes[0].pid is not a whole number": json.dumps(document(process(pid=-1))),
    ".processes[0].job is not text": json.dumps(document(process(job=812))),
    ".processes[0].id is not an id": json.dumps(document(process(id="0xg"))),
    ".rails is not a list of at most 8": with_device(rails=[rail()] * 9),
    ".rails[0].state is not one of up, slow, out": with_device(rails=[rail(state="fine")]),
    ".rails[0] is not a whole number from 0 to 7": with_device(pending=[pending(rails=[40])]),
    ".stalled_s is not a time": with_device(pending=[pending(stalled_s=1e300)]),
}


def test_a_bad_file_is_named_with_its_fault(scratch):
    def check(number, cause):
        path = scratch / f"{number}.json"
        path.write_text(BAD_FILES[cause])
        said = run(["./weft", "stats", "--merge", path], 1)
        assert said.startswith(f"weft: {path} is not") and cause in said and "Remedy" in said, said
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(check, range(len(BAD_FILES)), BAD_FILES))


def test_a_file_that_cannot_be_read_is_named(scratch):
    assert f"{scratch}/x: No such file" in run(["./weft", "stats", "--merge", scratch / "x"], 1)
    assert f"{scratch}: Is a directory" in run(["./weft", "stats", "--merge", scratch], 1)


def test_flags_that_would_have_no_effect_are_refused():
    assert "--prometheus" in run(["./weft", "stats", "--per-peer"], 2)
    assert "excludes" in run(["./weft", "stats", "1", "--merge", "a.json"], 2)
