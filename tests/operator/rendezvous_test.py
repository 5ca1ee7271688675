"""Tests the addresses at which rank 0 listens when --root gives a host's name."""
import pytest

from jobs import until
from nodes import network

BENCH = "bench latency -b 8 -e 8 -n 1 -w 0 --root node0:29600"


@pytest.fixture
def nodes():
    """Two nodes with two networks. The default route of node0 is on net0."""
    with network(nodes=2, links=2) as (_, made):
        made[0].shell("ip route add default via 10.77.0.2")
        yield made


def resolve_node0_to(address, node, scratch):
    hosts = scratch / str(node.pid)
    hosts.write_text(f"127.0.0.1 localhost\n{address} node0\n")
    node.shell(f"mount --bind {hosts} /etc/hosts")


def start(node, rank, **variables):
    return node.start(BENCH, rank, 2, NCCL_SOCKET_IFNAME="net0", **variables)


def listening(node):
    """Returns the addresses at which the node listens on the port of --root."""
    return {line.split()[3].removesuffix(":29600")
            for line in node.shell("ss -Hltn sport = :29600").splitlines()}


def expect_run(nodes, addresses):
    """Runs both ranks, checks where rank 0 first listens, and returns what rank 0 printed."""
    first = start(nodes[0], 0)
    until(f"rank 0 listens at {addresses}", lambda: listening(nodes[0]) >= addresses)
    assert listening(nodes[0]) == addresses
    start(nodes[1], 1).finish(0)
    return first.finish(0)


def test_rank_0_listens_only_at_the_address_of_its_name(nodes, scratch):
    for node in nodes:
        resolve_node0_to("10.77.1.1", node, scratch)
    expect_run(nodes, {"10.77.1.1"})


@pytest.mark.parametrize("own_view, also", [("127.0.1.1", {"127.0.1.1"}), ("10.77.5.5", set())],
                         ids=["loopback", "behind-nat"])
def test_a_name_that_is_unusable_on_its_own_host_adds_the_interface_of_the_default_route(
        nodes, scratch, own_view, also):
    resolve_node0_to(own_view, nodes[0], scratch)
    resolve_node0_to("10.77.0.1", nodes[1], scratch)
    expect_run(nodes, {"10.77.0.1"} | also)


def test_ranks_that_know_the_name_by_another_interface_join_after_a_notice(nodes, scratch):
    resolve_node0_to("127.0.1.1", nodes[0], scratch)
    resolve_node0_to("10.77.1.1", nodes[1], scratch)
    assert "give that address in --root" in expect_run(nodes, {"127.0.1.1", "10.77.0.1"})


def test_ranks_that_are_all_on_one_host_meet_on_loopback_alone(nodes, scratch):
    resolve_node0_to("127.0.1.1", nodes[0], scratch)
    first = start(nodes[0], 0, LOCAL_WORLD_SIZE="2")
    until("rank 0 listens", lambda: listening(nodes[0]))
    assert listening(nodes[0]) == {"127.0.1.1"}
    start(nodes[0], 1, LOCAL_WORLD_SIZE="2").finish(0)
    first.finish(0)
