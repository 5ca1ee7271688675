// Runs a test's ranks, each in a process of its own.
#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nccl/abi.h"
#include "plugin/harness/channel.h"
#include "plugin/harness/network.h"

namespace weft::test {

using Environment = std::map<std::string, std::string>;

// The network and the settings on which a test's ranks run.
struct Job {
  Layout network{};
  Environment environment{};
  int version = abi::kNewestNet;
  // The rank that another rank will kill or stop. The harness does not wait for the victim to exit.
  std::optional<int> victim{};
  // Options of tests/efa/run, for a test that needs one particular emulated EFA machine. Unless the
  // options say how many NICs there are, the machine has as many as `network` needs. If there are
  // any options, the ranks do not inherit WEFT_PROTOCOL and WEFT_FABRIC from the test program.
  efa::Options machine{};
};

struct Rank {
  int index;
  const Host& host;
  // This rank's end of the job's one channel. Even ranks share one end and odd ranks the other, so
  // in a job of more than two ranks any rank at the far end may read a message.
  Channel peer;
};

// on_efa, on_tagged_protocol, on_efa_fabric and has_failover describe the provider and the protocol
// that the test program was started with. They do not describe a job that sets Job::machine.
inline bool on_efa() { return efa::Machine::is_present(); }
bool on_tagged_protocol();
// True if the plugin uses the efa fabric, and false on efa-direct or TCP. The plugin must be
// loaded, because the answer depends on its libfabric's version.
bool on_efa_fabric();
// True if failover works with the provider and the protocol that the test program was started with.
// The plugin must be loaded, because the answer depends on its libfabric's version.
bool has_failover();

// These macros skip a test that is run by hand on a machine where it cannot work. scripts/test does
// not select such a test, because the test also has a label from tests/suites/labels.py.
#define SKIP_ON_EFA(why) \
  if (::weft::test::on_efa()) GTEST_SKIP() << "not on EFA: " why
#define SKIP_ON_TAGGED_PROTOCOL(why) \
  if (::weft::test::on_tagged_protocol()) GTEST_SKIP() << "not on the tagged protocol: " why
#define SKIP_WITHOUT_EAGER_SENDS()                                   \
  if (::weft::test::on_tagged_protocol() && !::weft::test::on_efa()) \
  GTEST_SKIP() << "the tagged protocol never sends eagerly over TCP"
#define SKIP_WITHOUT_FAILOVER()      \
  if (!::weft::test::has_failover()) \
  GTEST_SKIP() << "failover needs the RDMA protocol, on TCP or on efa-direct from libfabric 2.3"

// The code that one rank runs, in its own process.
using Role = std::function<void(Rank&)>;

// A line of a rank's output that starts with this text is shown even when the test passes.
inline constexpr const char* kFigure = "[ FIGURE   ] ";

// Forks one rank for each role, and waits for them. The job ends at a rank's first failed check, at
// a crash, a sanitizer's report or a warning that the test did not take from the log, or at the
// deadline. The test then fails with everything that the ranks printed. GTEST_SKIP in a rank skips
// the test.
void run(const Job& job, const std::vector<Role>& roles);

// The job's victim calls this function last, and waits there to be killed or stopped.
[[noreturn]] void await_signal(const Rank& victim);
// Sends SIGKILL or SIGSTOP to the rank that is in await_signal, and waits for the signal to take
// effect.
void signal_peer(const Rank& rank, int signal);

// A rank calls pause_self to stop its whole process at that point, until the rank at the other end
// of the channel resumes it. That rank calls await_paused_peer, and later sends SIGCONT to the
// process whose id it returns.
void pause_self(const Rank& rank);
pid_t await_paused_peer(const Rank& rank);

}  // namespace weft::test
