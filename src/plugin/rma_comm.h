// One of NCCL's collective comms for RMA and GIN: takes the lock, and waits where a call must.
#pragma once

#include <functional>
#include <mutex>

#include "plugin/context.h"

namespace weft::plugin {

class RmaComm {
 public:
  using Handle = std::span<const std::byte, wire::kHandleSize>;

  struct Start {
    RmaComm* team;
  };

  // Waits for every rank, for as long as it is alive. Throws SetupError.
  static Result<RmaComm*> connect(Listener& listener, std::span<const Handle> handles,
                                  unsigned rank);
  RmaComm(const RmaComm&) = delete;
  ~RmaComm();

  const WorkerLease& lease() const { return lease_; }

  // Waits for every rank, and fails in all if it fails in one: so `kind` may throw.
  Result<rma::Window*> register_window(std::span<std::byte> bytes,
                                       const std::function<ofi::MemoryKind()>& kind);
  // Waits for the other ranks to finish with it, but not much beyond the peer timeout.
  void deregister_window(rma::Window& window);

  Result<rma::RmaOp*> put(unsigned rank, rma::Access from, rma::Access to, std::uint64_t size,
                              rma::Window* signals, const wire::Effect& effect);
  Result<rma::RmaOp*> get(unsigned rank, rma::Access from, rma::Access to, std::uint64_t size);
  // Once done, the operation is gone.
  Result<bool> test(rma::RmaOp& operation);
  void flush();
  Result<> progress();
  bool failed();  // Logs why, once.

  // For a process that exits with the group open. Tells each rank that has all our operations that
  // we have finished, so that it fails only if it needs us again.
  void leave(Time give_up);

 private:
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

  [[maybe_unused]] const Start start_{this};  // Must come first.
  const WorkerLease lease_;
  const unsigned rank_;
  std::vector<Comm*> origins_, targets_;  // By rank.
  rma::Team* team_ = nullptr;
  bool left_ = false;  // Guarded by the worker's lock.
  std::mutex mutex_;   // For windows. Taken before a device's.
  std::unordered_map<rma::Window*, Share> shares_;
};

}  // namespace weft::plugin
