"""Tests of which node, NIC or rank `weft trace` blames, on synthetic jobs with one known fault."""
import pytest

from exports import analysed, weft_trace
from synthetic_job import KIB, MESSAGE, Job, whole_node

BINARY_TREE = {1: 0, 2: 0, 3: 1, 4: 1, 5: 2, 6: 2}


def brief(causes):
    """Returns each cause's kind with what it blames."""
    def blamed(cause):
        if cause["kind"] == "slow_link":
            return [cause["sender"], cause["receiver"], cause["suspects"]]
        if cause["kind"] in ("slow_node", "slow_nic"):
            return [cause["node"], cause["nics"], cause["sending"], cause["receiving"]]
        return [cause["node"], cause["processes"]]
    return [[cause["kind"], *blamed(cause)] for cause in causes]


def late_peers(result):
    return [path[end] for path in result["paths"] for end in ("sender", "receiver")
            if path[f"late_{end}"]]


def causes_everywhere(job):
    """Returns the recording's causes. Every collective must have the same, and no rank be late."""
    result = analysed(*job.reports())
    assert bool(result["collectives"]) == bool(job.nccl)
    for collective in result["collectives"]:
        assert brief(collective["causes"]) == brief(result["causes"])
    assert late_peers(result) == []
    return brief(result["causes"])


@pytest.mark.parametrize("nccl", [(2, 29), None])
@pytest.mark.parametrize("ranks, per_node", [(3, 1), (4, 1), (12, 2)])
def test_a_node_that_is_slow_both_ways_is_named_and_its_neighbours_are_not(scratch, ranks, per_node,
                                                                           nccl):
    job = Job(scratch, ranks, per_node, whole_node(2, "in", "out"), nccl).ring().ring()
    assert causes_everywhere(job) == [["slow_node", "node2", ["nic0", "nic1"], True, True]]
    text = weft_trace(*job.reports())
    assert "Slow node: node2 (nic0, nic1) sent and received at 26.2 MB/s" in text
    assert "Late" not in text and "Slow rail" not in text, text


@pytest.mark.parametrize("direction, link",
                         [("out", ["node2", "node3"]), ("in", ["node1", "node2"])])
def test_a_ring_cannot_tell_which_end_of_its_one_slow_link_is_at_fault(scratch, direction, link):
    job = Job(scratch, slow=whole_node(2, direction)).ring().ring()
    assert causes_everywhere(job) == [["slow_link", *link, link]]
    assert (f"cannot tell whether the cause is {link[0]}'s sending, {link[1]}'s receiving or the "
            "network") in weft_trace(*job.reports())


@pytest.mark.parametrize("directions", [["in"], ["out"], ["in", "out"]])
def test_an_all_to_all_names_a_slow_node_and_its_slow_directions(scratch, directions):
    job = Job(scratch, 5, slow=whole_node(2, *directions)).all_to_all()
    assert (causes_everywhere(job) ==
            [["slow_node", "node2", ["nic0", "nic1"], "out" in directions, "in" in directions]])


def test_a_slow_leaf_of_a_tree_is_suspected_and_its_parent_is_cleared(scratch):
    job = Job(scratch, 7, slow=whole_node(3, "out")).tree(BINARY_TREE)
    assert causes_everywhere(job) == [["slow_link", "node3", "node1", ["node3"]]]


@pytest.mark.parametrize("ranks, slow", [(5, whole_node(3, "in", "out")), (6, [(1, 1, "in")])])
def test_a_node_that_shares_a_trees_nic_with_a_slow_one_is_not_named(scratch, ranks, slow):
    job = Job(scratch, ranks, slow=slow).tree({i: (i - 1) // 2 for i in range(1, ranks)}).ring()
    assert [cause["node"] for cause in analysed(*job.reports())["causes"]] == [f"node{slow[0][0]}"]


def test_one_slow_nic_is_named_once_and_not_as_a_slow_node(scratch):
    job = Job(scratch, slow=[(2, 1, "in"), (2, 1, "out")]).ring().ring()
    assert causes_everywhere(job) == [["slow_nic", "node2", ["nic1"], True, True]]
    text = weft_trace(*job.reports())
    assert "Slow NIC: nic1 of node2" in text and "Slow rail" not in text, text


def test_a_healthy_node_between_two_slow_ones_is_not_named(scratch):
    job = Job(scratch, 8, slow=whole_node(2, "in", "out") + whole_node(4, "in", "out")).ring()
    assert [cause[:2] for cause in causes_everywhere(job)] == [["slow_node", "node2"],
                                                               ["slow_node", "node4"]]


def test_with_two_nodes_no_node_is_named_and_the_output_says_why(scratch):
    job = Job(scratch, 2, slow=whole_node(1, "in", "out")).ring().ring().ring()
    assert causes_everywhere(job) == []
    assert "with two nodes, a slow node cannot be told from its peer" in weft_trace(*job.reports())


def test_small_messages_over_a_slow_node_blame_nobody_and_the_output_says_why(scratch):
    job = Job(scratch, slow=whole_node(2, "in", "out"))
    job.ring(message=16 * KIB).ring(message=16 * KIB)
    assert causes_everywhere(job) == []
    assert "no link can be judged by its speed" in weft_trace(*job.reports())


def test_a_slow_nodes_neighbour_is_not_blamed_when_the_slow_nodes_report_is_missing(scratch):
    reports = Job(scratch, 6, slow=whole_node(2, "in", "out")).ring().ring().reports()
    result = analysed(*reports[:2], *reports[3:])
    assert brief(result["causes"]) == [["slow_link", "node1", "node2", ["node1", "node2"]]]
    assert late_peers(result) == []


def test_no_link_of_a_healthy_tree_or_all_to_all_is_slow(scratch):
    assert causes_everywhere(Job(scratch, 7).tree(BINARY_TREE).all_to_all()) == []


def test_fast_traffic_of_a_slow_nodes_peer_does_not_clear_the_slow_node(scratch):
    job = Job(scratch, 5, slow=whole_node(2, "in"), nccl=None).all_to_all()
    for i in range(150):
        job.message(3, 4, 200 + i, 200 + i)
    assert causes_everywhere(job) == [["slow_node", "node2", ["nic0", "nic1"], False, True]]


def test_links_that_share_a_healthy_nic_are_not_slow(scratch):
    job = Job(scratch, 10, nccl=None)
    for _ in range(6):
        for sender, receiver in [(1, 0), (2, 0), (3, 0), (4, 5), (6, 7), (8, 9)]:
            job.message(sender, receiver, 1, 1)
    assert analysed(*job.reports())["causes"] == []


def test_a_link_is_not_compared_with_links_that_carry_much_larger_messages(scratch):
    job = Job(scratch, 6, slow=whole_node(0, "out"), nccl=None)
    for i in range(40):
        job.message(0, 1, 1 + 2 * i, 1, MESSAGE // 8)
    for i in range(6):
        job.message(2, 3, 1 + 2 * i, 1)
        job.message(4, 5, 1 + 2 * i, 1)
    assert analysed(*job.reports())["causes"] == []


@pytest.mark.parametrize("ranks, per_node", [(4, 1), (6, 2)])
def test_a_rank_that_calls_late_is_named_in_just_the_collectives_that_it_delayed(scratch, ranks,
                                                                                 per_node):
    job = Job(scratch, ranks, per_node)
    for i in range(5):
        job.ring(late_call={3: 40} if i in (1, 3) else None)
    result = analysed(*job.reports())
    late = [["late_rank", f"node{3 // per_node}", [f"node{3 // per_node}:103"]]]
    assert [brief(one["causes"]) for one in result["collectives"]] == [[], late, [], late, []]
    assert [one["slow"] for one in result["collectives"]] == [False, True, False, True, False]
    assert brief(result["causes"]) == late and 78e6 < result["causes"][0]["delay_ns"] < 81e6
    assert "103 (rank 3) called NCCL late in 2 of 5 collectives" in weft_trace(*job.reports())


def test_a_late_rank_is_named_without_nccls_ranges(scratch):
    job = Job(scratch, nccl=None)
    for _ in range(3):
        job.ring(late_call={3: 40})
    assert set(late_peers(analysed(*job.reports()))) == {"node3:103"}


def test_a_rank_whose_data_enters_its_node_at_another_rank_is_not_late(scratch):
    job = Job(scratch, 6, 2).all_to_all().ring(late_gpu={3: 50})
    assert set(late_peers(analysed(*job.reports()))) <= {"node1:103"}


def test_late_data_after_a_punctual_call_is_blamed_on_the_node_and_not_on_a_rank(scratch):
    job = Job(scratch).ring(late_gpu={1: 40})
    assert brief(analysed(*job.reports())["causes"]) == [["late_node", "node1", ["node1:101"]]]
    assert "any GPU of the node may have been busy" in weft_trace(*job.reports())


def test_the_ancestors_of_a_late_leaf_are_not_late(scratch):
    job = Job(scratch, 7).tree(BINARY_TREE, late_gpu={5: 60})
    assert brief(analysed(*job.reports())["causes"]) == [["late_node", "node5", ["node5:105"]]]


def test_a_wrong_wall_clock_does_not_make_a_rank_late(scratch):
    job = Job(scratch, 3).ring()
    # Without stripes the clocks cannot be estimated, and a Job's wall clocks differ by seconds.
    for export in job.reports():
        export.database.execute("DELETE FROM NVTX_EVENTS WHERE jsonText LIKE '%rail%'")
    result = analysed(*job.reports())
    assert result["causes"] == [] and not result["collectives"][0]["slow"]


def test_a_rank_that_never_calls_is_named_unless_its_capture_had_ended(scratch):
    job = Job(scratch, 3, duration=900).ring()
    for rank in (0, 1):
        job.call(rank, "ncclAllReduce", 20, {"Message size [bytes]": 8})
        job.event(rank, (rank - 1) % 3, "recv", 21, "open", 4)
        job.event(rank, rank + 1, "send", 22, "open", 4)
    hung = analysed(*job.reports())["collectives"][1]
    assert brief(hung["causes"]) == [["missing_call", "node2", ["node2:102"]]]
    assert hung["slow"] and not hung["finished"]
    absent = job.exports[2]
    absent.database.execute("UPDATE ANALYSIS_DETAILS SET duration = ?", [absent.ahead + 15 * 10**6])
    assert analysed(*job.reports())["collectives"][1]["causes"] == []


def test_a_collective_in_which_every_link_is_slow_blames_no_node(scratch):
    job = Job(scratch).ring().ring().ring()
    job.slow = [nic for node in range(4) for nic in whole_node(node, "out")]
    text = weft_trace(*job.ring().reports())
    assert "took 30.0 ms (usually 6.00 ms)\n    Most links were slow" in text, text
    assert "Slow node" not in text and "Slow collectives: 1 of 4" in text, text


def test_a_node_that_is_slow_in_one_collective_of_many_is_named_there(scratch):
    job = Job(scratch)
    for i in range(9):
        job.slow = whole_node(1, "in", "out") if i == 4 else []
        job.ring()
    result = analysed(*job.reports())
    assert ([[cause[:2] for cause in brief(one["causes"])] for one in result["collectives"]] ==
            [[]] * 4 + [[["slow_node", "node1"]]] + [[]] * 4)
    assert result["causes"] == []
