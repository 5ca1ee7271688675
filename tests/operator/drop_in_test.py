"""Tests that job scripts which were written for aws-ofi-nccl work with Weft."""
import os
import random
import re
import signal

from commands import SOURCE, run
from jobs import launch, moving

BENCH = ["./weft", "bench", "all-reduce", "-e", "8", "-n", "1", "-w", "0"]


def setting(name, **variables):
    return re.search(rf"^{name} +(\S+)", run(["./weft", "settings"], **variables), re.M)[1]


def test_a_mapped_setting_takes_effect_however_it_is_typed():
    dice = random.Random(1)
    for theirs, value, ours, expected in [
        ("PROTOCOL", "SENDRECV", "PROTOCOL", "tagged"), ("PROTOCOL", "RDMA", "PROTOCOL", "rdma"),
        ("DISABLE_DMABUF", "true", "DMABUF", "no"), ("DISABLE_DMABUF", "0", "DMABUF", "yes"),
        ("EAGER_MAX_SIZE", "-1", "EAGER_MAX", "0"), ("EAGER_MAX_SIZE", "8192", "EAGER_MAX", "8064"),
        ("MIN_STRIPE_SIZE", "64k", "STRIPE_MIN", "64K"),
        ("MIN_STRIPE_SIZE", "0", "STRIPE_MIN", "128"),
        ("ABORT_ON_ERROR", "1", "EXIT_ON_ERROR", "yes"),
        ("NVTX_TRACE_DIMENSION", "PER_COMM", "TRACE_ROWS", "connection"),
    ]:
        for form in ("{}", " {}\r", '"{}"'):
            typed = form.format("".join(dice.choice([c.upper(), c.lower()]) for c in value))
            assert setting(f"WEFT_{ours}", **{f"OFI_NCCL_{theirs}": typed}) == expected


def test_wefts_own_setting_wins_and_a_bad_value_costs_only_a_warning():
    both = {"OFI_NCCL_PROTOCOL": "SENDRECV", "WEFT_PROTOCOL": "auto"}
    assert setting("WEFT_PROTOCOL", **both) == "auto"
    assert "no effect: WEFT_PROTOCOL is set" in run(BENCH, **both)
    assert '"fast" is not understood' in run(BENCH, OFI_NCCL_PROTOCOL="fast")


def test_each_rank_reports_each_variable_once():
    said = run(BENCH, NCCL_DEBUG="INFO", OFI_NCCL_PROTOCOL="sendrecv", OFI_NCCL_CQ_SIZE="9",
               OFI_NCCL_NOVEL="1")
    for line in ("WARN NET/Weft OFI_NCCL_CQ_SIZE has no effect: Weft sizes",
                 "OFI_NCCL_NOVEL has no",
                 "takes OFI_NCCL_PROTOCOL=sendrecv as WEFT_PROTOCOL=tagged",
                 "tagged protocol, 1 rail, ", "host memory only (GPUDirect needs EFA)"):
        assert (line, said.count(line)) == (line, 2)


def test_an_excluded_interface_is_not_used():
    names = ",".join(os.listdir("/sys/class/net"))
    assert "allows no interface" in run(["./weft", "topo"], 1, NCCL_SOCKET_IFNAME="",
                                        FI_PROVIDER="tcp", OFI_NCCL_EXCLUDE_TCP_IF=names)


def test_nccl_net_finds_weft_under_each_name_and_version():
    for asked, name, version in [("libfabric", "Libfabric", 12), ("ofi", "OFI", 9),
                                 ("AWS Libfabric", "AWS Libfabric", 6), ("Socket", "Weft", 11)]:
        assert f"# Plugin {name} (ABI" in run([*BENCH, "--abi", version], NCCL_NET=asked)


def test_abort_on_error_ends_the_process_with_the_cause():
    asked = {"OFI_NCCL_ABORT_ON_ERROR": "1", "WEFT_PEER_TIMEOUT": "1"}
    with launch("bench bandwidth -n 100000000 -w 0", [asked, {}]) as ranks:
        moving(ranks[0])
        os.kill(ranks[1].pid, signal.SIGSTOP)
        said = ranks[0].finish(1)
    assert "silent for 1 s" in said and "so this process now ends" in said, said


def test_the_migration_page_has_the_whole_table():
    page = (SOURCE / "docs/migrating.md").read_text()
    assert run(["./weft", "settings", "--ofi"]) in page, "paste in `weft settings --ofi`"
