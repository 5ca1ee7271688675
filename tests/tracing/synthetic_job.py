"""A model of a job's ranks, NICs and calls of NCCL, which writes one synthetic export a rank."""
import random
from collections import defaultdict

from exports import Export

KIB = 1024
# The bytes that a healthy NIC moves in a millisecond. A message of the default size, striped over
# two NICs, takes 1 ms.
NIC_RATE = 128 * KIB
MESSAGE = 256 * KIB
COMMUNICATOR = 2**63 + 5


class Job:
    """Rank r is on node r // per_node. All times are in milliseconds.

    `slow` lists (node, NIC, direction) for each NIC direction that runs at a fifth of the usual
    rate. `nccl` is the release whose ranges are written, or None for no ranges. Every report has a
    clock of its own, and the nodes' wall clocks differ by seconds.
    """

    def __init__(self, folder, ranks=4, per_node=1, slow=(), nccl=(2, 29), name=None,
                 duration=None):
        chance = random.Random(ranks)
        self.ranks, self.per_node, self.slow, self.nccl = range(ranks), per_node, slow, nccl
        self.name = name or (lambda rank, field: f"node{rank // per_node}:{100 + rank}")
        aheads = [chance.randrange(10**10) for _ in self.ranks]
        wall_clocks = [10**18 + chance.randrange(10**10) for _ in self.ranks]
        self.exports = [Export(folder / f"rank{rank}.sqlite", ahead=ahead,
                               utc=wall_clocks[rank // per_node] - ahead,
                               duration=ahead + (duration or 10**6) * 10**6)
                        for rank, ahead in enumerate(aheads)]
        self.sequences, self.nic_busy = defaultdict(int), defaultdict(list)
        # For how long a send stays open after its data has arrived.
        self.completion_delay = 0
        # When each rank finished its latest collective.
        self.done = [1.0] * ranks
        for rank, export in enumerate(self.exports):
            export.database.execute("BEGIN")
            self.call(rank, "ncclCommInitRank", 0.5, {"Rank": rank, "No. of ranks": ranks})

    def reports(self):
        for export in self.exports:
            export.database.commit()
        return self.exports

    def call(self, rank, name, time, fields=None, communicator=COMMUNICATOR, length=0.001):
        if self.nccl is None:
            return
        if fields and self.nccl >= (2, 25):
            fields = {"NCCL communicator ID": communicator} | fields
        self.exports[rank].add_nccl(name, time, fields if self.nccl >= (2, 16) else None, length)

    def event(self, rank, peer, name, start, end, sequence=0, **fields):
        sender, receiver = (peer, rank) if name in ("recv", "arrival") else (rank, peer)
        self.exports[rank].add(name, start, end, sequence, connection=1000 * sender + receiver + 1,
                               self=self.name(rank, "self"), peer=self.name(peer, "peer"), **fields)

    def reserve(self, nic, start, size):
        """Takes the first gap from `start` in which the NIC can move `size`. Returns its end."""
        time = size / NIC_RATE * (5 if nic in self.slow else 1)
        for busy_from, busy_to in sorted(self.nic_busy[nic]):
            if busy_from < start + time - 1e-9:
                start = max(start, busy_to)
        self.nic_busy[nic].append((start, start + time))
        return start + time

    def message(self, sender, receiver, offered, posted, size=MESSAGE):
        """Sends one message over both NICs, behind their earlier ones. Returns when it arrived."""
        if sender // self.per_node == receiver // self.per_node:
            return offered
        sequence = self.sequences[sender, receiver]
        self.sequences[sender, receiver] += 1
        left, ends = max(offered, posted), []
        for rail in range(2):
            nics = [(sender // self.per_node, rail, "out"), (receiver // self.per_node, rail, "in")]
            ends.append(max(self.reserve(nic, left, size / 2) for nic in nics))
            part = {"rail": rail, "nic": f"nic{rail}", "bytes": size // 2}
            self.event(sender, receiver, "stripe", left, ends[-1], sequence, **part)
            self.event(receiver, sender, "arrival", ends[-1], None, sequence, **part)
        self.event(sender, receiver, "send", offered, max(ends) + self.completion_delay, sequence,
                   bytes=size)
        self.event(receiver, sender, "recv", posted, max(ends), sequence, bytes=size)
        return max(ends)

    def begin(self, name, size, late_call, late_gpu, called_at):
        """Makes every rank's call. Returns when each posts its receives, and when its GPU starts.

        The calls follow the previous collective, unless `called_at` says that the program ran
        ahead. `late_call` and `late_gpu` map ranks to delays.
        """
        posted, ready = [], []
        for rank in self.ranks:
            called = (called_at or self.done[rank] + 0.1) + (late_call or {}).get(rank, 0)
            self.call(rank, name, called, {"Message size [bytes]": size})
            posted.append(max(called, self.done[rank]) + 0.01)
            ready.append(posted[-1] + 0.01 + (late_gpu or {}).get(rank, 0))
        return posted, ready

    def ring(self, name="ncclAllReduce", message=MESSAGE, size=None, late_call=None, late_gpu=None,
             called_at=None):
        """Runs a ring collective, in which each step forwards what the step before it received."""
        count = len(self.ranks)
        reduces = name == "ncclAllReduce"
        posted, ready = self.begin(name, size or message * (count if reduces else 1), late_call,
                                   late_gpu, called_at)
        for _ in range((count - 1) * (2 if reduces else 1)):
            arrived = [self.message(rank, (rank + 1) % count, ready[rank],
                                    posted[(rank + 1) % count], message) for rank in self.ranks]
            ready = [max(ready[rank], arrived[rank - 1]) for rank in self.ranks]
            self.done = [max(ready[rank], arrived[rank]) for rank in self.ranks]
        return self

    def tree(self, parents, late_gpu=None):
        """Runs an all-reduce up and down a tree. `parents` maps each child to a lower rank."""
        posted, ready = self.begin("ncclAllReduce", 6 * MESSAGE, None, late_gpu, None)
        for _ in range(6):
            have = list(ready)
            for child in sorted(parents, reverse=True):
                parent = parents[child]
                have[parent] = max(have[parent],
                                   self.message(child, parent, have[child], posted[parent]))
            for child in sorted(parents):
                have[child] = self.message(parents[child], child, have[parents[child]],
                                           posted[child])
        self.done = [max(have)] * len(have)
        return self

    def all_to_all(self):
        """Runs a group of sends and receives, each with the group that NCCL 2.22 nests in it."""
        start, count = max(self.done) + 1, len(self.ranks)
        for rank in self.ranks:
            self.call(rank, "ncclGroupStart", start - 0.5)
            for i in range(2 * (count - 1)):
                time = start - 0.4 + 0.01 * i
                self.call(rank, ("ncclSend", "ncclRecv")[i % 2], time, {"Bytes": 4 * MESSAGE},
                          length=0.005)
                self.call(rank, "ncclGroupStart", time + 0.001)
                self.call(rank, "ncclGroupEnd", time + 0.003)
            self.call(rank, "ncclGroupEnd", start - 0.1)
        end = max(self.message(rank, (rank + step) % count, start, start)
                  for _ in range(4) for step in range(1, count) for rank in self.ranks)
        self.done = [end] * count
        return self


def whole_node(node, *directions):
    """Returns the `slow` argument of Job for both NICs of a node."""
    return [(node, nic, direction) for nic in range(2) for direction in directions]
