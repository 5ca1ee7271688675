// The plugin as one NCCL communicator holds it, and the ways to get connections from it.
#pragma once

#include <memory>
#include <string>

#include "plugin/harness/connection.h"
#include "plugin/harness/job.h"

namespace weft::test {

using loader::Context;
using loader::Handle;
using loader::Listener;

// The path of the plugin, from the build's root, which is where tests run.
inline constexpr const char* kLibrary = "./libnccl-net-weft.so";

// Returns a symbol of the plugin, or of a library that the plugin needs. The caller must keep the
// plugin loaded.
void* find_symbol(const std::string& name);
// Returns the version of the plugin's libfabric, with the major number in the upper 16 bits.
std::uint32_t libfabric_version();
// The first version of libfabric whose efa-direct fabric can do RDMA, in the form that
// libfabric_version() returns.
inline constexpr std::uint32_t kFirstWithDirectFabric = 2 << 16 | 2;
inline constexpr std::uint32_t kFirstWithEfaFailover = 2 << 16 | 3;

// Returns the plugin's exported table of this version, for calls that the loader cannot express.
template <class Table>
const Table& raw_table(int version) {
  return *static_cast<const Table*>(find_symbol("ncclNetPlugin_v" + std::to_string(version)));
}

struct Listening {
  Handle handle;
  Listener* listener;
};

struct Ends {
  Connection sender, receiver;
};

// The plugin's context for one communicator, from init to finalize.
class Session {
 public:
  explicit Session(int version = abi::kNewestNet, std::uint64_t communicator = 0);
  ~Session() { finalize(); }

  void finalize();
  Plugin& plugin() const { return *plugin_; }
  Context* context() const { return context_; }
  std::vector<abi::PropertiesV12> devices() const;

  Listening listen(int device = 0);
  // try_connect and try_accept make exactly one attempt. A successful accept closes the listener,
  // as NCCL does.
  std::optional<Connection> try_connect(Handle& handle, int device = 0);
  std::optional<Connection> try_accept(Listener* listener);

  Connection connect(Handle handle, int device = 0);
  Connection accept(Listener* listener);
  // Polls connect until it fails, and returns the error. A connection that succeeds fails the test.
  Result connect_failure(Handle handle);

  // Opens a connection between two ranks, which both call this function. The handle travels through
  // `peer`.
  Connection open(const Channel& peer, bool sending, int device = 0);
  // Rank 0 gets the sending end, and rank 1 the receiving end.
  Connection open(const Rank& rank) { return open(rank.peer, rank.index == 0); }
  Ends connect_to_self(int from_device = 0, int to_device = 0);

 private:
  std::unique_ptr<Plugin> plugin_;
  Context* context_ = nullptr;
  bool finalized_ = false;
};

// The code that one rank of run_connected runs. run_connected starts two ranks with a connection
// from rank 0 to rank 1. Each rank closes the connection and exits as soon as its role returns.
using ConnectedRole = std::function<void(Rank&, Connection&)>;
void run_connected(const Job& job, const ConnectedRole& sender, const ConnectedRole& receiver);
inline void run_connected(const Job& job, const ConnectedRole& both) {
  run_connected(job, both, both);
}

// run_pair runs two ranks with the same role, and run_alone runs one rank.
inline void run_pair(const Job& job, const Role& both) { run(job, {both, both}); }
inline void run_alone(const Job& job, const Role& role) { run(job, {role}); }

// Loads the plugin and returns init's error. If init succeeds, the test fails.
Result init_failure(int version = abi::kNewestNet);

// Parameters for a suite that runs through every version of the ABI.
inline auto every_version() { return testing::Range(abi::kOldestNet, abi::kNewestNet + 1); }
inline std::string version_name(const testing::TestParamInfo<int>& info) {
  return std::string("v").append(std::to_string(info.param));
}

}  // namespace weft::test
