// Translates libfabric's completions for the engine, and keeps those that were read early.
#pragma once

#include <rdma/fi_eq.h>

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "common/opaque.h"
#include "engine/transport.h"

namespace weft::ofi {

using Context = Opaque<engine::Operation>;
static_assert(offsetof(engine::Operation, provider_context) == 0 &&
              sizeof(engine::Operation::provider_context) >= sizeof(fi_context2));

using Batch = std::array<fi_cq_data_entry, 64>;  // The entries of one read of a completion queue.

// On TCP, an incoming write's length is in the upper half of its immediate data.
template <class Entry>
engine::Completion translate(const Entry& entry, bool tcp) {
  const auto immediate = static_cast<std::uint32_t>(entry.data);
  if ((entry.flags & FI_REMOTE_WRITE) == 0)
    return {Context::unwrap(entry.op_context), immediate, static_cast<std::uint32_t>(entry.len)};
  return {nullptr, immediate, static_cast<std::uint32_t>(tcp ? entry.data >> 32 : entry.len)};
}

// The completions of one rail that the engine has yet to be given, oldest first.
class Backlog {
 public:
  // The room is enough for one batch from each of a rail's queues, so only reopening allocates.
  Backlog() { completions_.reserve(2 * std::tuple_size_v<Batch>); }

  bool empty() const { return next_ == completions_.size(); }
  void push(const engine::Completion& completion) { completions_.push_back(completion); }

  std::optional<engine::Completion> pop() {
    if (!empty()) return completions_[next_++];
    completions_.clear();
    next_ = 0;
    return {};
  }

  void discard_arrivals() {
    const auto given = static_cast<std::ptrdiff_t>(std::exchange(next_, 0));
    completions_.erase(completions_.begin(), completions_.begin() + given);
    std::erase_if(completions_, [](const engine::Completion& one) { return !one.operation; });
  }

 private:
  std::vector<engine::Completion> completions_;
  std::size_t next_ = 0;
};

}  // namespace weft::ofi
