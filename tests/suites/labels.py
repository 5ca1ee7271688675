"""The labels by which suites choose among a GoogleTest program's tests.

A test declares its labels in a comment on the line above it:

    // Labels: needs-tcp, slow
    TEST(Suite, Name) {

A comment that starts `// Labels of every test here:` applies to its whole file.
"""
import functools
import re

# A test with one of these labels is selected only where the machine or the build provides it.
NEEDS = {
    "needs-tcp",  # The test is about IP interfaces or one of libfabric's software providers.
    # The test makes an emulated EFA machine of its own, so it needs a suite that runs on the
    # emulator. That suite's profile makes no difference.
    "needs-efa",
    "needs-writes",  # The test needs the RDMA write protocol, and not the tagged protocol.
    "needs-eager",  # The test needs eager sends, which the tagged protocol lacks over TCP.
    "needs-failover",  # The test needs a provider and a protocol on which failover works.
    "needs-quick-start",  # The test starts the plugin too often for the efa fabric.
    "needs-second-libfabric",  # The test loads the libfabric in OTHER_LIBFABRIC_DIR.
    "needs-no-driver",  # The test needs libcuda.so.1 to be missing.
    "needs-sanitizer",  # The test checks that a sanitizer's report is noticed.
    "needs-no-sanitizer",  # The test counts allocations, or preloads the plugin.
}

# These labels say what a test is about. A suite in table.py may ask for them or leave them out.
TOPICS = {
    "slow",  # The test mostly waits or repeats, so most machines leave it out.
    "no-network",  # The test moves no data and opens no NIC, so one machine is enough.
    "data-path",  # The test is repeated for each protocol and fabric that can carry transfers.
    "transfer",  # The test checks that messages of many sizes and shapes arrive whole.
    "one-sided",  # The test uses the RMA and GIN tables.
    "abort",  # A rank gives up its connections, as NCCL does when it aborts.
    "dead-peer",  # A peer's process dies or stops, and the survivor must report an error.
    "rail-loss",  # Rails are lost in every way, one after another, under traffic.
    "efa-mode",  # The test checks the choice and the use of an EFA fabric and protocol.
    "efa-failure",  # An EFA NIC refuses a call, runs out of something or cannot reach its peer.
    "start-up",  # The test checks the library's symbols, settings or devices, on one thread.
    "scale",  # The test makes thousands of connections, or measures memory.
}

COMMENT = re.compile(r"// Labels( of every test here)?:(.*)")


@functools.cache
def read(path):
    """Returns the labels of a source file's tests, by the line on which each test starts."""
    lines = path.read_text().splitlines()
    shared = set()
    own = {number: set() for number, line in enumerate(lines, 1) if re.match(r"\w*TEST\w*\(", line)}
    for number, line in enumerate(lines, 1):
        if not line.lstrip().startswith("// Labels"):
            continue
        match = COMMENT.fullmatch(line)
        if not match or not (match[1] or number + 1 in own):
            raise ValueError(f"{path}:{number}: put `// Labels: A, B` directly above a test")
        names = {name.strip() for name in match[2].split(",")}
        if unknown := names - NEEDS - TOPICS:
            raise ValueError(f"{path}:{number}: tests/suites/labels.py lacks {sorted(unknown)}")
        (shared if match[1] else own[number + 1]).update(names)
    return {number: names | shared for number, names in own.items()}


def of_test(path, line):
    """Returns one test's labels. For a macro of several lines, compilers report any of them."""
    tests = read(path)
    return tests.get(max((start for start in tests if start <= line), default=0), set())
