// One of NCCL's collective comms for RMA and GIN. It wraps an rma::Team, takes the worker's lock
// for each call, and waits for the other ranks in the calls that are collective.
#pragma once

#include <functional>
#include <mutex>

#include "plugin/context.h"

namespace weft::plugin {

class RmaComm {
 public:
  using Handle = std::span<const std::byte, wire::kHandleSize>;

  // The first member of an RmaComm, which points to that RmaComm. The record that some releases of
  // NCCL pass to queryLastError starts with the same pointer, so that call can take either.
  struct Start {
    RmaComm* team;
  };
  const Start self{this};

  // Connects to every rank, and waits for each as long as it is alive. Throws SetupError.
  static Result<RmaComm*> connect(Listener& listener, std::span<const Handle> handles,
                                  unsigned rank);
  RmaComm(const RmaComm&) = delete;
  ~RmaComm();

  const WorkerLease& lease() const { return lease_; }

  // Registers our part of a window, and waits for every rank's. If that fails in one rank it fails
  // in all, which is why `kind` is a function: the other ranks must be told if it throws.
  Result<rma::Window*> register_window(std::span<std::byte> bytes,
                                       const std::function<ofi::MemoryKind()>& kind);
  // Waits for the other ranks to finish with the window, but not much longer than the peer timeout.
  void deregister_window(rma::Window& window);

  Result<rma::RmaOp*> put(unsigned rank, rma::Access from, rma::Access to, std::uint64_t size,
                          rma::Window* signals, const wire::Effect& effect);
  Result<rma::RmaOp*> get(unsigned rank, rma::Access from, rma::Access to, std::uint64_t size);
  // True once the operation is done, after which the caller must not use it.
  Result<bool> test(rma::RmaOp& operation);
  void flush();
  Result<> progress();
  bool failed();  // True if the connection to some rank has failed. The cause is logged once.

  // Tells each rank that has retired all our operations that we have finished, so that the rank
  // fails only if it needs us again. Call it when the process exits with the team open.
  void leave(Time give_up);

 private:
  // What we hold for our own part of a window.
  struct Share {
    Registration* registration = nullptr;
    std::unique_ptr<rma::SignalWords> words;
  };

  RmaComm(const WorkerLease& lease, unsigned ranks, unsigned rank);
  Result<> connect_all(Listener& listener, std::span<const Handle> handles);
  Result<> check_absent(Time since, bool& warned);
  void open_team();
  rma::Origin* failed_origin() const;
  rma::Origin& origin(unsigned rank) const;
  void await(const std::function<bool()>& holds);
  void withdraw(rma::Window& window);

  const WorkerLease lease_;
  const unsigned rank_;
  std::vector<Comm*> origins_, targets_;  // Indexed by rank.
  rma::Team* team_ = nullptr;
  bool left_ = false;  // Set by leave(), and guarded by the worker's lock.
  // Serialises the registration and deregistration of windows. It is taken before a device's mutex.
  std::mutex mutex_;
  std::unordered_map<rma::Window*, Share> shares_;
};

}  // namespace weft::plugin
