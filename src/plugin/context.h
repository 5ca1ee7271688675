// A context owns everything that one NCCL communicator has open or, before ABI v11, that all of
// them have. It is thread-safe, and its set-up calls throw SetupError.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "plugin/comm.h"
#include "plugin/runtime.h"

namespace weft::plugin {

class RmaComm;

// Says which of a context's leases a listener or a comm counts towards.
struct LeaseKey {
  Device* device;
  // Tells apart the communicators that share a context. It is 0 where each has its own context.
  std::uint64_t thread;

  auto operator<=>(const LeaseKey&) const = default;
};

struct Listener {
  WorkerLease lease;
  LeaseKey key;
  int device;
  engine::Listener& listener;
};

class Context {
 public:
  // Says when the context releases its workers. Before ABI v11 there is no finalize, so the last
  // close must do it.
  enum class Release { at_finalize, at_last_close };

  // `communicator` is NCCL's id, or zero for a context that several communicators share.
  Context(Runtime& runtime, Release release, RankChoices choices, Use use,
          std::uint64_t communicator);
  ~Context();

  Runtime& runtime() const { return runtime_; }

  Listener& listen(int device, std::span<std::byte, wire::kHandleSize> handle,
                   bool one_sided = false);
  // connect() and accept() give null while the caller should try again. `rma_rank` is our rank, for
  // an RMA connection.
  Result<Comm*> connect(int device, std::span<const std::byte, wire::kHandleSize> handle,
                        std::optional<std::uint16_t> rma_rank = {});
  Comm* accept(Listener& listener);

  RmaComm& adopt(std::unique_ptr<RmaComm> team);

  void close(RmaComm& team);
  void close(Listener& listener);
  void close(Comm& comm);

  // True if the context holds no worker. A context that releases its workers at the last close
  // first closes its connection attempts, if nothing else is left.
  bool idle();
  // Handles NCCL's finalize. Returns the contexts that nothing can use any longer, which the caller
  // must close and destroy. This context is among them, unless a communicator that was split from
  // ours may still be using it. In that case a later finalize of another context returns it.
  std::vector<Context*> finalize();
  // Closes whatever NCCL dropped without a call. It must be called before the context is destroyed.
  void close_all();

 private:
  struct Lease {
    Worker* worker;
    // How many listeners and comms use the worker, including the comms that connect() has not
    // returned yet.
    unsigned users;
  };
  struct OwnedComm {
    std::unique_ptr<Comm> comm;
    LeaseKey key;
  };
  // A connection attempt's key is the handle's bytes followed by the device's number. So nothing is
  // stored in the caller's copy of the handle, and a repeated call decodes nothing.
  using AttemptKey = std::array<char, wire::kHandleSize + sizeof(int)>;
  struct HashOfKey {
    std::size_t operator()(const AttemptKey& key) const {
      return std::hash<std::string_view>()({key.data(), key.size()});
    }
  };
  // A connection that connect() has started and not yet returned.
  struct Attempt {
    Comm* comm;
    Time last_call;
  };

  LeaseKey key_for_caller(int device) const;
  WorkerLease acquire_lease(const LeaseKey& key);
  void release_lease(const LeaseKey& key);
  Comm& start_attempt(int device, const wire::Handle& handle,
                      std::optional<std::uint16_t> rma_rank);
  Comm& adopt(const WorkerLease& lease, const LeaseKey& key, engine::Connection& connection);
  void close_locked(Listener& listener);
  void close_locked(Comm& comm);
  void release_unused_workers();
  void close_attempts_if(const auto& is_abandoned);
  void collect_stale_attempts(Time now);
  void close_attempts_if_alone(const auto& is_among_leases);
  void collect_after_close(const LeaseKey& closed);

  Runtime& runtime_;
  const Release release_;
  const RankChoices choices_;
  const Use use_;
  const std::uint64_t communicator_;
  std::mutex mutex_;  // Guards the members below. It is taken before a device's mutex.
  std::map<LeaseKey, Lease> leases_;
  std::unordered_map<Listener*, std::unique_ptr<Listener>> listeners_;
  std::unordered_map<Comm*, OwnedComm> comms_;
  std::unordered_map<RmaComm*, std::unique_ptr<RmaComm>> teams_;
  std::unordered_map<AttemptKey, Attempt, HashOfKey> attempts_;
  Time next_collection_{};
  bool finalized_ = false;
};

}  // namespace weft::plugin
