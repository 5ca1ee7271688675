// The ranks that made one collective RMA connect. A team has a connection each way with every rank,
// our own included, and owns the windows that the ranks share.
#pragma once

#include <unordered_map>

#include "engine/rma/origin.h"
#include "engine/rma/target.h"

namespace weft::rma {

class Team {
 public:
  // Both vectors are indexed by rank, and their connections must outlive the team.
  Team(std::vector<Origin*> origins, std::vector<Target*> targets, unsigned depth,
       std::uint32_t max_size);
  Team(const Team&) = delete;
  ~Team();

  unsigned ranks() const { return static_cast<unsigned>(origins_.size()); }
  unsigned depth() const { return depth_; }
  Origin& origin(unsigned rank) const { return *origins_[rank]; }
  Target& target(unsigned rank) const { return *targets_[rank]; }

  // Makes the next window, and describes our part of it to every rank. A null `memory` tells them
  // that we could not register ours.
  Window& share_window(const engine::Memory* memory, SignalWords* words);
  // True once every rank's part of the window has come, and our description has been sent to each.
  // Fails the connection to a rank that has gone without giving its part.
  bool exchanged(const Window& window);

  // Asks every rank to finish with our part of the window. Only one window can be in revocation at
  // a time, from this call until forget().
  void revoke(const Window& window);
  // True while another rank's operations, or our own, may still touch our part of a revoked window.
  bool in_use(const Window& window) const;
  // Drops our part of the window. The caller must have made sure that nothing can write to it.
  void forget(Window& window);

  // on_window_info() and on_revoke() return false if they ignored the frame as stale or invalid.
  bool on_window_info(Origin& origin, const wire::WindowInfo& info);
  bool on_revoke(Origin& origin, const wire::Revoke& revoke);

  // Carries out the effect of one of a rank's operations. False if that cannot be done. A signal is
  // only added to a pending sum, which write_signals() stores, so that a run of signals to one word
  // costs one access.
  bool apply(unsigned rank, const wire::Effect& effect);
  void write_signals();
  void flush_gpu() const;

  // Leaves the team, for a process that exits with its windows still registered. Queues a Close for
  // each rank that has retired all our operations. True once every rank's Close has been sent.
  bool leave();

  // Runs on a timer. Sends delayed acknowledgements, and detects ranks that have failed or gone.
  void review();
  // The connection to the first rank that review() found to have failed, or null.
  Origin* failed() const { return failed_; }

  engine::Poller poller;

 private:
  // Signals to one word that have been applied but not stored. `window` is null if there are none.
  struct Sum {
    Window* window = nullptr;
    std::uint64_t offset = 0, value = 0;
  };

  Window* find(std::uint32_t id);
  Window* find_or_expect(std::uint32_t id);
  void erase_if_unused(const Window& window);
  bool answer(unsigned rank, const wire::Effect& get);

  const std::vector<Origin*> origins_;
  const std::vector<Target*> targets_;
  const unsigned depth_;
  // The windows by id. A record stays after our part is gone while another rank still has its own,
  // because answering that rank's get may need it.
  std::unordered_map<std::uint32_t, Window> windows_;
  // How many windows we have registered, which is also the next one's id.
  std::uint32_t made_ = 0;
  // For each rank, the control queue's ticket for our latest WindowInfo.
  std::vector<std::uint64_t> tickets_;
  // The CPU's access to each of our windows that is in GPU memory.
  std::vector<SignalWords*> on_gpu_;
  Sum sum_;
  Origin* failed_ = nullptr;
};

}  // namespace weft::rma
