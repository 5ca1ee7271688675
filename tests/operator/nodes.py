"""Nodes for a test: namespaces that have their own host names, joined by veth pairs and bridges."""
import contextlib
import os
import subprocess

from commands import run
from jobs import Rank, until

PATH = f"{os.environ['PATH']}:/usr/sbin:/sbin"


class Namespaces:
    """New namespaces, which last until `stack` is closed, and five minutes at most."""

    def __init__(self, stack, unshare, kinds):
        holder = subprocess.Popen([*unshare, *kinds, "sh", "-c", "echo; exec sleep 300"],
                                  stdout=subprocess.PIPE)
        stack.enter_context(holder)
        stack.callback(holder.kill)
        assert holder.stdout.readline(), "the namespaces could not be made"
        self.stack, self.pid = stack, holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials",
                      *kinds, f"--wd={os.getcwd()}"]

    def shell(self, script):
        return run([*self.enter, "sh", "-ec", script], PATH=PATH)

    def start(self, words, rank, ranks, **variables):
        """Starts `weft WORDS` here as one rank, which is killed at the end of the test."""
        started = Rank([*self.enter, "./weft", *words.split()],
                       {"RANK": str(rank), "WORLD_SIZE": str(ranks), **variables})
        self.stack.callback(started.process.wait)
        self.stack.callback(started.process.kill)
        return started


@contextlib.contextmanager
def network(nodes, links):
    """Yields the switch and a list of nodes, which are called node0, node1 and so on.

    Interface net<L> of node N has the address 10.77.L.<N+1>. Its other end is port<L>-<N>, in the
    switch.
    """
    with contextlib.ExitStack() as stack:
        switch = Namespaces(stack, ["unshare", "--map-root-user"], ["--net"])
        made = [Namespaces(stack, [*switch.enter, "unshare"], ["--net", "--uts", "--mount"])
                for _ in range(nodes)]
        for link in range(links):
            switch.shell(f"ip link add name bridge{link} up type bridge\n" + "".join(
                f"ip link add name port{link}-{number} up master bridge{link} type veth "
                f"peer name net{link} netns {node.pid}\n" for number, node in enumerate(made)))
        for number, node in enumerate(made):
            node.shell(f"hostname node{number}; ip link set lo up\n" + "".join(
                f"ip address add 10.77.{link}.{number + 1}/24 dev net{link}\n"
                f"ip link set net{link} up\n" for link in range(links)))
        for place, up in [(switch, links * (nodes + 1)), *((node, links) for node in made)]:
            until("the links are up", lambda: place.shell("ip link").count("state UP") == up)
        yield switch, made
