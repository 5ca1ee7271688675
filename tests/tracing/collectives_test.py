"""Tests of how `weft trace` joins transfers to NCCL's calls and names ranks, on synthetic jobs."""
import pytest

from exports import analysed, weft_trace
from synthetic_job import COMMUNICATOR, MESSAGE, Job, whole_node


def collectives(reports, *keys):
    return [[one[key] for key in keys] for one in analysed(*reports)["collectives"]]


@pytest.mark.parametrize("nccl, size, communicator", [
    ((2, 14), None, None), ((2, 22), 4 * MESSAGE, None), ((2, 29), 4 * MESSAGE, str(COMMUNICATOR))])
def test_transfers_that_follow_their_call_are_joined_to_it_in_each_release(scratch, nccl, size,
                                                                           communicator):
    reports = Job(scratch, nccl=nccl).ring().ring().reports()
    assert (collectives(reports, "name", "bytes", "communicator", "ranks", "transfers",
                        "network_bytes", "duration_ns", "slow") ==
            [["ncclAllReduce", size, communicator, 4, 24, 24 * MESSAGE, 6_000_000, False]] * 2)
    assert "Longest collectives" in weft_trace(*reports)


@pytest.mark.parametrize("nccl", [(2, 14), (2, 29)])
def test_equal_calls_that_are_all_enqueued_first_each_get_their_own_transfers(scratch, nccl):
    job = Job(scratch, nccl=nccl)
    for i in range(4):
        job.ring(called_at=1 + i / 500, late_gpu={2: 30} if i == 2 else None)
    assert (collectives(job.reports(), "calls", "transfers", "slow") ==
            [[1, 24, False], [1, 24, False], [1, 24, True], [1, 24, False]])


def test_different_calls_that_are_all_enqueued_first_are_separated_by_their_sizes(scratch):
    job = Job(scratch).ring(called_at=1).ring("ncclAllGather", called_at=1.002)
    job.ring(message=2 * MESSAGE, called_at=1.004)
    assert (collectives(job.reports(), "name", "network_bytes") ==
            [["ncclAllReduce", 24 * MESSAGE], ["ncclAllGather", 12 * MESSAGE],
             ["ncclAllReduce", 48 * MESSAGE]])


def test_calls_whose_sizes_do_not_match_their_transfers_are_reported_together(scratch):
    # The first call sends twice its size, as LL does. The sizes then put the cut exactly between
    # two of its messages, where receives are still open.
    job = Job(scratch).ring(size=2 * MESSAGE, called_at=1).ring(called_at=1.002)
    assert collectives(job.reports(), "calls", "transfers") == [[2, 48]]
    assert "ncclAllReduce (2 calls together) of 1.50 MiB" in weft_trace(*job.reports())


def test_the_time_that_a_call_waits_for_every_gpu_is_not_part_of_the_collective(scratch):
    job = Job(scratch).ring(late_gpu=dict.fromkeys(range(4), 500))
    assert collectives(job.reports(), "duration_ns", "causes") == [[6_000_000, []]]


def test_a_group_of_sends_and_receives_is_one_collective(scratch):
    job = Job(scratch, nccl=(2, 22)).all_to_all().ring()
    assert (collectives(job.reports(), "name", "calls", "bytes", "transfers") ==
            [["ncclSend/ncclRecv", 1, 24 * MESSAGE, 48], ["ncclAllReduce", 1, 4 * MESSAGE, 24]])


def test_a_send_that_outlasts_its_collective_does_not_merge_it_with_the_next(scratch):
    job = Job(scratch)
    job.completion_delay = 1.5
    assert (collectives(job.ring().all_to_all().ring().reports(), "calls", "transfers") ==
            [[1, 24], [1, 48], [1, 24]])


def test_calls_on_a_communicator_within_a_node_get_no_transfers(scratch):
    job = Job(scratch, 4, 2)
    for rank in job.ranks:
        job.call(rank, "ncclAllGather", 0.9, {"Message size [bytes]": 8}, communicator=rank // 2)
    assert collectives(job.ring().reports(), "name", "calls", "ranks") == [["ncclAllReduce", 1, 4]]


def test_ranks_are_matched_when_one_capture_missed_the_first_call(scratch):
    job = Job(scratch).ring().ring(message=2 * MESSAGE).ring(message=3 * MESSAGE)
    late = job.reports()[1]
    late.database.execute("DELETE FROM NVTX_EVENTS WHERE eventType != 75 AND start < ?",
                          [late.ahead + 7_150_000])
    assert (collectives(job.reports(), "bytes", "ranks", "calls") ==
            [[4 * MESSAGE, 3, 1], [8 * MESSAGE, 4, 1], [12 * MESSAGE, 4, 1]])


def test_each_replay_of_a_cuda_graph_is_a_collective(scratch):
    job = Job(scratch, nccl=(2, 15)).ring("hostStreamPlanCallback").ring("hostStreamPlanCallback")
    assert collectives(job.reports(), "name", "transfers") == [["CUDA graph", 12]] * 2


def test_a_recording_without_nccls_ranges_has_no_collectives_and_says_so(scratch):
    reports = Job(scratch, nccl=None).ring().reports()
    result = analysed(*reports)
    assert result["collectives"] == []
    assert [path["transfers"] for path in result["paths"]] == [6] * 4
    assert "NCCL's ranges: the transfers cannot be divided" in weft_trace(*reports)


def test_an_unreadable_payload_of_nccls_loses_only_the_size(scratch):
    reports = Job(scratch).ring().reports()
    for export in reports:
        export.database.execute("UPDATE NVTX_EVENTS SET jsonText = '{\"a' WHERE eventType = 59")
    assert collectives(reports, "bytes", "transfers") == [[None, 24]]


def test_nccls_rank_is_shown_but_leaves_the_names_in_json_as_they_were_recorded(scratch):
    reports = Job(scratch).ring().reports()
    assert (analysed(*reports)["processes"][2] ==
            {"name": "node2:102", "node": "node2", "rank": 2, "recorded": True})
    assert "rank 2 (node2)" in weft_trace(*reports)


def test_a_long_name_with_a_rank_and_a_short_name_are_one_process(scratch):
    domain = ".a-long-name-of-a-service.namespace.svc.cluster.local.example.com"

    def name(rank, field):
        # Rank 3's peers do not know its rank, and every process has the same pid.
        bracket = f" (rank {10 + rank})" if rank < 3 else ""
        return f"node{rank}:7" if field == "self" else f"node{rank}{domain}:7{bracket}"

    reports = Job(scratch, slow=whole_node(2, "in", "out"), nccl=None, name=name).ring().reports()
    result = analysed(*reports)
    assert ([(one["name"], one["rank"]) for one in result["processes"]] ==
            [(name(rank, "peer"), 10 + rank if rank < 3 else None) for rank in range(4)])
    assert [cause["node"] for cause in result["causes"]] == ["node2" + domain]
    assert "rank 12 (node2)" in weft_trace(*reports)
    assert ([(one["rank"], one["recorded"]) for one in analysed(*reports[:2])["processes"]] ==
            [(10, True), (11, True), (12, False), (None, False)])


def test_hosts_that_differ_only_in_their_domain_are_different_nodes(scratch):
    job = Job(scratch, slow=whole_node(2, "in", "out"), name=lambda rank, _: f"gpu.rack{rank}:7")
    assert [cause["node"] for cause in analysed(*job.ring().reports())["causes"]] == ["gpu.rack2"]


def test_a_name_that_was_cut_inside_its_rank_gives_no_rank(scratch):
    job = Job(scratch, 2, nccl=None, name=lambda rank, _: f"node{rank}:7 (rank 1")
    assert ([(one["name"], one["rank"]) for one in analysed(*job.ring().reports())["processes"]] ==
            [("node0:7", None), ("node1:7", None)])
