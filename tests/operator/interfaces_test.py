"""Tests which interfaces Weft chooses for TCP, in a network namespace that the test makes."""
import json

from commands import run

# The uplink, the bridge of a container runtime with a container on it, a link-local interface, and
# one whose other end is down.
SET_UP = """
PATH=$PATH:/usr/sbin:/sbin
ip link set lo up
ip link add br-5e1f type bridge
for name in uplink inside metadata unplugged; do
  ip link add $name type veth peer name $name-far
  ip link set $name up
  [ $name = unplugged ] || ip link set $name-far up
done
ip link set inside master br-5e1f
ip link set br-5e1f up
ip address add 172.18.0.1/16 dev br-5e1f
ip address add 172.19.0.1/16 dev br-5e1f label br-5e1f:1
ip address add 169.254.170.23/24 dev metadata
ip address add 10.9.0.1/24 dev unplugged
ip address add 10.8.0.1/24 dev uplink
for _ in $(seq 500); do
  [ "$(ip -o link show | grep -cE '(br-5e1f|uplink|metadata)[:@].*state UP')" -lt 3 ] || break
  sleep 0.01
done
"""


def chosen(more_set_up="", interfaces=""):
    said = run(["unshare", "--map-root-user", "--net", "sh", "-ec",
                f"{SET_UP}\n{more_set_up}\nexec ./weft topo --json"],
               FI_PROVIDER="tcp", NCCL_SOCKET_IFNAME=interfaces)
    return sorted(device["name"] for device in json.loads(said)["devices"])


def test_no_interface_that_leads_only_into_this_host_is_chosen_unasked():
    assert chosen() == chosen(interfaces="^docker,lo") == ["uplink"]


def test_such_an_interface_is_used_if_it_is_named_or_has_the_default_route():
    assert chosen(interfaces="=br-5e1f,metadata") == ["br-5e1f", "metadata"]
    assert chosen("ip route add default via 172.18.0.2") == ["br-5e1f", "br-5e1f:1", "uplink"]
