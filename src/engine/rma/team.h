// The ranks of one collective connect: a connection each way with each, our own included, and the
// windows that they share.
#pragma once

#include <unordered_map>

#include "engine/rma/origin.h"
#include "engine/rma/target.h"

namespace weft::rma {

class Team {
 public:
  // Both are by rank, and outlive it.
  Team(std::vector<Origin*> origins, std::vector<Target*> targets, unsigned depth,
        std::uint32_t max_size);
  Team(const Team&) = delete;
  ~Team();

  unsigned ranks() const { return static_cast<unsigned>(origins_.size()); }
  unsigned depth() const { return depth_; }
  Origin& origin(unsigned rank) const { return *origins_[rank]; }
  Target& target(unsigned rank) const { return *targets_[rank]; }

  // Makes the next window. With null it tells the others that this rank could not.
  Window& share_window(const engine::Memory* memory, SignalWords* words);
  // Whether every rank's part has come, and ours has left. A rank that never will give one fails.
  bool exchanged(const Window& window);

  // Asks every rank to finish with our part. One window at a time, until it is forgotten.
  void revoke(const Window& window);
  bool in_use(const Window& window) const;
  // Nothing may write to it any more.
  void forget(Window& window);

  bool on_window_info(Origin& origin, const wire::WindowInfo& info);
  bool on_revoke(Origin& origin, const wire::Revoke& revoke);

  // False if it is impossible. Signals are only noted, so that a run to one word costs one access.
  bool apply(unsigned rank, const wire::Effect& effect);
  void write_signals();
  void flush_gpu() const;

  // Says goodbye to each rank that has retired all our operations, with the windows still
  // registered. True once every goodbye has left.
  bool leave();

  // Finds failures, among other things.
  void review();
  Origin* failed() const { return failed_; }

  engine::Poller poller;

 private:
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
  // One outlasts our part while another rank has its own, which a get may need.
  std::unordered_map<std::uint32_t, Window> windows_;
  std::uint32_t made_ = 0;
  std::vector<std::uint64_t> tickets_;  // Of our latest offers.
  std::vector<SignalWords*> on_gpu_;
  Sum sum_;
  Origin* failed_ = nullptr;
};

}  // namespace weft::rma
