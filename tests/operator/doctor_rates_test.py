"""Tests that `weft doctor` names a slow NIC, on TCP between network namespaces."""
import json

import pytest

from nodes import network

SLOW = "root tbf rate 10mbit burst 32kb limit 4mb"


def examine(nodes, status):
    """Returns the failures and the rates of a run whose rail is net0. Ranks meet on net1."""
    ranks = [node.start("doctor --json --no-gpu --timeout 20 --root 10.77.1.1:29600", rank,
                        len(nodes), NCCL_SOCKET_IFNAME="net0") for rank, node in enumerate(nodes)]
    said = json.loads([rank.finish(status) for rank in ranks][0])
    return [one for one in said["findings"] if one["verdict"] == "failure"], said["rates"]


@pytest.mark.parametrize("directions", [["receiving"], ["sending", "receiving"]],
                         ids="-and-".join)
def test_a_slow_nic_is_named_and_its_neighbours_are_not(directions):
    with network(nodes=3, links=2) as (switch, nodes):
        if "sending" in directions:
            nodes[1].shell(f"tc qdisc add dev net0 {SLOW}")
        switch.shell(f"tc qdisc add dev port0-1 {SLOW}")
        (failure,), rates = examine(nodes, 1)
    assert (failure["check"], failure["nodes"]) == ("rate", ["node1"]), failure
    assert failure["detail"].startswith("net0 ")
    assert [(one["node"], one["nic"]) for one in rates] == [(f"node{n}", "net0") for n in range(3)]
    for direction in directions:
        assert {"sending": "sends", "receiving": "receives"}[direction] in failure["detail"]
        assert rates[1][f"{direction}_mbps"] < 15


def test_two_nodes_pass_until_their_link_is_slow_which_may_be_at_either_end():
    with network(nodes=2, links=2) as (_, nodes):
        examine(nodes, 0)
        nodes[1].shell(f"tc qdisc add dev net0 {SLOW}")
        (failure,), _ = examine(nodes, 1)
    assert failure["nodes"] == ["node0", "node1"] and "either end" in failure["detail"], failure
