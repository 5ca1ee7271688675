"""Tests of `weft doctor`, on hosts with one fault each."""
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from commands import SOURCE, run
from jobs import CONTROL, launch

# With these variables, NCCL would find the plugin in the build's root.
HERE = {"LD_LIBRARY_PATH": f"{Path.cwd()}:{os.environ.get('LD_LIBRARY_PATH', '/nonexistent')}"}
DOCTOR = ["./weft", "doctor", "--json"]


def findings_in(text, verdict="failure"):
    findings = json.loads(text)["findings"]
    assert all(one["remedy"] for one in findings if one["verdict"] != "ok"), text
    return [one for one in findings if one["verdict"] == verdict]


def only_failure(*before, **variables):
    found = findings_in(run([*before, *DOCTOR, "--no-gpu"], 1, **variables))
    assert len(found) == 1
    return f"{found[0]['detail']}. {found[0]['remedy']}"


def test_a_sound_host_passes_with_a_real_transfer():
    said = run([*DOCTOR, "--no-gpu"], NCCL_NET_PLUGIN="absent,weft", NCCL_NET="AWS Libfabric",
               **HERE)
    details = {one["check"]: one["detail"] for one in findings_in(said, "ok")}
    assert details["plugin"] == f"NCCL would load {Path('libnccl-net-weft.so').resolve()}"
    assert details["transfer"].startswith("1 of 1 rail")


def test_the_lack_of_a_usable_provider_is_reported():
    assert "offers no provider" in only_failure(FI_PROVIDER="absent")


def test_settings_that_would_spoil_the_job_are_named(scratch):
    (scratch / "nccl.conf").write_bytes(b"# Mine\r\nNCCL_NET=Socket\r\n")
    ours = {"NCCL_NET_PLUGIN": "weft", **HERE}
    assert '"Socket" rules Weft out' in only_failure(NCCL_CONF_FILE=f"{scratch}/nccl.conf", **ours)
    assert "WEFT_WORKERS=" in only_failure(WEFT_WORKERS="many")
    assert "libnccl-net-ofi.so: cannot open" in only_failure(NCCL_NET_PLUGIN="ofi")
    assert "which is not Weft" in only_failure(NCCL_NET_PLUGIN="tests/bench/faulty_plugin.so")
    assert "cannot be read" in only_failure(NCCL_TOPO_FILE=f"{scratch}/absent")
    assert "does not offer" in only_failure(WEFT_RAILS="lo,gone0")


def about(check, verdict, *before, **variables):
    said = run([*before, *DOCTOR, "--no-gpu"], None, **variables)
    return " ".join(one["detail"] for one in findings_in(said, verdict) if one["check"] == check)


def test_the_tuner_that_nccl_would_load_is_named_and_one_that_cannot_load_is_reported(scratch):
    p5, other = {"WEFT_INSTANCE_TYPE": "p5.48xlarge"}, "tests/plugin/other_tuner.so"
    assert "default table for p5.48xlarge" in about("tuner", "ok", **p5)
    assert "default table" in about("tuner", "ok", NCCL_TUNER_PLUGIN="weft", **p5, **HERE)
    assert '"other"' in about("tuner", "ok", NCCL_TUNER_PLUGIN=other)
    assert "Weft's tuning" in about("tuner", "warning", NCCL_TUNER_PLUGIN="/a/libnccl-ofi-tuner.so")
    assert "EFFICIENCY" in about("tuner", "warning", NCCL_CTA_POLICY="1", **p5)
    assert about("tuner", "warning", NCCL_CTA_POLICY="1", WEFT_DEFAULT_TUNING="no") == ""
    assert "cannot open" in only_failure(NCCL_TUNER_PLUGIN="/profiles/gone.so")
    assert "will not load" in about("tuner", "warning", NCCL_TUNER_PLUGIN=other,
                                    WEFT_TUNER_FILE="t")
    assert "libnccl-tuner-mine.so: cannot open" in only_failure(NCCL_TUNER_PLUGIN="mine")
    assert "holds no tuner" in only_failure(NCCL_TUNER_PLUGIN="libm.so.6")
    assert "No such file" in only_failure(WEFT_TUNER_FILE=f"{scratch}/absent")
    assert "no default table" in only_failure(NCCL_TUNER_PLUGIN="weft", WEFT_DEFAULT_TUNING="no")


@pytest.mark.on_efa("--nics", "4")
def test_sendrecv_and_missing_nics_are_reported_on_a_p5():
    assert about("devices", "warning") == "this p5.48xlarge has 4 of its 32 EFA NICs"
    assert "SENDRECV gives up striping" in about("devices", "warning", OFI_NCCL_PROTOCOL="SENDRECV")


@pytest.mark.on_efa("--profile", "p4d", "--nics", "4")
def test_a_whole_p4d_gets_no_warning_even_with_sendrecv():
    run([SOURCE / "tests/gpu/run", "--build", ".", "--", *DOCTOR, "--strict"],
        OFI_NCCL_PROTOCOL="SENDRECV", NCCL_NET_PLUGIN="weft", **HERE)


@pytest.mark.on_efa("--nics", "1", "--instance", "g6e.16xlarge")
def test_a_type_without_gpudirect_gets_no_warning_for_its_lack():
    gpu = [SOURCE / "tests/gpu/run", "--build", ".", "--refuse", "p2p", "--"]
    run([*gpu, *DOCTOR, "--strict"], NCCL_NET_PLUGIN="weft", **HERE)
    assert "WARN" not in run([*gpu, "./weft", "bench", "all-reduce", "-e", "8"], NCCL_DEBUG="WARN")


@pytest.mark.on_efa("--nics", "4")
def test_gpudirect_works_where_cudas_runtime_has_only_its_versioned_name(scratch):
    # The loader's cache is hidden, because it may list the runtime of this machine's own toolkit.
    command = ["unshare", "--map-root-user", "--mount", "sh", "-ec",
               'mount --bind /dev/null /etc/ld.so.cache; exec "$@"', "-", SOURCE / "tests/gpu/run",
               "--build", ".", "--refuse", "no-runtime", "--", *DOCTOR]
    path = {"LD_LIBRARY_PATH": f"{scratch}:{HERE['LD_LIBRARY_PATH']}"}
    failure, = findings_in(run(command, 1, **path))
    assert "needs libcudart.so" in failure["detail"], failure
    shutil.copy("tests/plugin/unloadable_logger.so", scratch / "libcudart.so.12")
    assert "GPUDirect on" in run(command, **path)


def test_a_limit_too_low_for_any_nic_fails_even_on_tcp():
    assert "limit is 64 KiB" in only_failure("prlimit", "--memlock=65536")


def test_a_warning_fails_the_run_only_with_strict():
    run([*DOCTOR, "--no-gpu"], WEFT_WORKER="2")
    run([*DOCTOR, "--no-gpu", "--strict"], 1, WEFT_WORKER="2")


def test_a_launchers_variables_are_heeded_unless_local_is_given():
    assert "weft doctor: the launcher does not say" in run(DOCTOR, 2, RANK="1", WORLD_SIZE="2")
    run([*DOCTOR, "--no-gpu", "--local"], RANK="1", WORLD_SIZE="2")


@pytest.mark.on_efa("--nics", "4", "--memlock", "64K")
def test_a_low_locked_memory_limit_is_named():
    said = only_failure()
    assert "locked-memory limit is 64 KiB" in said and "ulimit -l" in said, said


@pytest.mark.on_efa("--nics", "4", "--memlock", "64M")
def test_a_locked_memory_limit_that_holds_only_one_worker_is_named():
    assert "needs at least 98304 KiB" in only_failure()


@pytest.mark.on_efa("--nics", "4")
def test_one_dead_rail_is_named():
    for fault in ("fail", "cut-off"):
        run([CONTROL, fault, "2"])
        said = only_failure()
        assert said.startswith("rail rdmap21s0-rdm cannot") and "check that NIC" in said, said
        run([CONTROL, "restore", "2"])
    run([*DOCTOR, "--no-gpu"])


@pytest.mark.on_efa("--nics", "4")
def test_gpudirect_is_checked():
    def with_gpu(status, *options):
        return run([SOURCE / "tests/gpu/run", "--build", ".", *options, "--", *DOCTOR], status)
    assert "GPUDirect on, with dma-buf" in [one["detail"] for one in findings_in(with_gpu(0), "ok")]
    assert "dma-buf" in str(findings_in(with_gpu(0, "--refuse", "export"), "warning"))
    assert [one["check"] for one in findings_in(with_gpu(1, "--refuse", "p2p"))] == ["GPUDirect"]
    assert [one["check"] for one in findings_in(with_gpu(1, "--refuse", "init"))] == ["GPU driver"]


def between_nodes(*rails, status=1):
    settings = [{"WEFT_RAILS": names} for names in rails]
    with launch("doctor --json --no-gpu --timeout 3", settings) as ranks:
        said = [rank.finish(status) for rank in ranks]
    assert said[1:] == [""] * len(said[1:])
    return said[0]


def suspects(said):
    """Returns each failure's detail, with the ranks of the nodes that it names."""
    return [(one["detail"], [node[-2] for node in one["nodes"]]) for one in findings_in(said)]


def test_every_rail_is_tried_between_nodes():
    assert "1 of 1 rail(s) carried 1 MiB round all" in between_nodes("lo", "lo", "lo", status=0)


@pytest.mark.on_efa("--nics", "4")
def test_the_node_that_lacks_a_rail_or_has_a_dead_one_is_named():
    run([CONTROL, "fail", "3"])
    found = suspects(between_nodes("rdmap19s0,rdmap20s0", "rdmap21s0,rdmap22s0", "rdmap19s0"))
    assert ([(detail[:24], ranks) for detail, ranks in found] ==
            [("rail rdmap22s0-rdm canno", ["1"]), ("it has 1 rail(s), and an", ["2"])])


def test_the_text_has_a_table_of_rates():
    assert re.search(r"Rated +To itself.*\n\S+ +lo +10.0 Gbit/s +[\d.]+ [MG]bit/s +- +-\n",
                     run(["./weft", "doctor", "--no-gpu"]))


@pytest.mark.on_efa("--nics", "4")
def test_a_slow_efa_nic_is_named_on_one_node_and_between_two():
    run([CONTROL, "slow", "2", "10"])
    said = run([*DOCTOR, "--no-gpu"], 1)
    failure, = findings_in(said)
    assert failure["detail"].startswith("rdmap21s0-rdm sends to itself at only"), said
    slow = [one["nic"] for one in json.loads(said)["rates"] if one["to_itself_mbps"] < 15]
    assert slow == ["rdmap21s0-rdm"], said
    (detail, ranks), = suspects(between_nodes("rdmap19s0", "rdmap21s0"))
    assert detail.startswith("rdmap21s0-rdm sends to itself at only") and ranks == ["1"], detail


def test_a_node_or_nic_that_works_only_alone_is_named():
    # Two of the five nodes use IPv6. Each node's rail works alone, but cannot reach a rail of the
    # other IP version.
    six = {"NCCL_SOCKET_FAMILY": "AF_INET6"}
    if "1 of 1" not in run([*DOCTOR, "--no-gpu"], None, **six):
        pytest.skip("loopback has no IPv6")
    with launch("doctor --json --no-gpu --timeout 3", [{}, six, {}, six, {}]) as ranks:
        said = [rank.finish(1) for rank in ranks][0]
    assert suspects(said)[-1] == ("it reaches no other node, on any rail", ["1", "3"])


def test_nodes_that_disagree_are_told_why():
    with launch("doctor --no-gpu --timeout 1", [{}, {"OFI_NCCL_PROTOCOL": "SENDRECV"}]) as ranks:
        assert "WEFT_PROTOCOL" in ranks[0].finish(1).split("connect failed")[1]


def test_the_node_whose_settings_or_table_differ_is_named(scratch):
    for name, algorithm in [("a", "tree"), ("copy", "tree"), ("b", "ring")]:
        (scratch / name).write_text(f"allreduce,0,8,{algorithm},ll,-1,-1,-1")
    settings = [{"WEFT_TUNER_FILE": f"{scratch}/a", "NCCL_ALGO": "Ring", "NCCL_DEBUG": "WARN"},
                {"WEFT_TUNER_FILE": f"{scratch}/b", "NCCL_ALGO": "ring", "NCCL_CROSS_NIC": "1"},
                {"WEFT_TUNER_FILE": f"{scratch}/copy"}]
    with launch("doctor --json --no-gpu --timeout 3", settings) as ranks:
        said = [rank.finish(1) for rank in ranks][0]
    assert ([(detail[:25], ranks) for detail, ranks in suspects(said)] ==
            [("NCCL_ALGO is unset, but \"", ["2"]), ("the tuner is Weft's, with", ["1"])])
    assert ([one["detail"] for one in findings_in(said, "warning") if one["check"] == "nodes alike"]
            == ['NCCL_CROSS_NIC is "1", but unset on 2 other node(s)'])
    assert "round all the nodes" in said


def test_the_node_with_another_nccl_is_named(scratch):
    settings = []
    for version in (22907, 22907, 22703):
        folder = scratch / str(version)
        folder.mkdir(exist_ok=True)
        (folder / "nccl.c").write_text(
            f"int ncclGetVersion(int* to) {{ *to = {version}; return 0; }}")
        run(["cc", "-shared", "-fPIC", "-o", folder / "libnccl.so.2", folder / "nccl.c"])
        settings.append({"LD_LIBRARY_PATH": f"{folder}:{HERE['LD_LIBRARY_PATH']}"})
    with launch("doctor --json --no-gpu --timeout 3", settings) as ranks:
        said = [rank.finish(1) for rank in ranks][0]
    assert suspects(said) == [("NCCL's version is 2.27.3, but 2.29.7 on 2 other node(s)", ["2"])]


def test_the_plugin_is_known_under_any_name_and_missed_if_absent(scratch):
    alone = shutil.copy("weft", scratch)
    assert "not installed" in findings_in(run([alone, *DOCTOR[1:], "--no-gpu"], 1))[0]["detail"]
    copy = shutil.copy("libnccl-net-weft.so", scratch / "libnccl-net-ofi.so")
    run([alone, *DOCTOR[1:], "--no-gpu"], NCCL_NET_PLUGIN=str(copy), NCCL_NET="Libfabric")
