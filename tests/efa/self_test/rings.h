// Posts and polls through a NIC's rings, as libfabric does on its direct data path.
#pragma once

#include <infiniband/efadv.h>

#include <atomic>
#include <optional>
#include <vector>

#include "efa/descriptors.h"

namespace efa::test {

// The provider's side of a send or receive ring.
template <class Descriptor>
class WorkRing {
 public:
  explicit WorkRing(const efadv_wq_attr& ring) : ring_(ring), ids_(ring.num_entries) {}

  // Writes a descriptor, which the NIC does not see until the doorbell is rung.
  void write(Descriptor descriptor, std::uint64_t id) {
    descriptor.id = posted_++ % ring_.num_entries;
    ids_[descriptor.id] = id;
    reinterpret_cast<Descriptor*>(ring_.buffer)[descriptor.id] = descriptor;
  }
  void ring_doorbell() const { std::atomic_ref(*ring_.doorbell) = posted_; }
  std::uint64_t id_of(const CompletionDescriptor& completion) const { return ids_[completion.id]; }

 private:
  efadv_wq_attr ring_;
  std::vector<std::uint64_t> ids_;
  std::uint16_t posted_ = 0;
};

// The rings of one queue pair and its completion queue.
struct Rings {
  // Returns nothing if the machine has no direct path.
  static std::optional<Rings> of(ibv_qp* pair) {
    efadv_cq_attr completions{};
    efadv_wq_attr sends{}, receives{};
    if (efadv_query_cq(pair->send_cq, &completions, sizeof(completions)) != 0 ||
        efadv_query_qp_wqs(pair, &sends, &receives, sizeof(sends)) != 0) {
      return std::nullopt;
    }
    return Rings{WorkRing<SendDescriptor>(sends), WorkRing<ReceiveDescriptor>(receives),
                 completions};
  }

  std::optional<CompletionDescriptor> poll() {
    auto& slot = reinterpret_cast<CompletionDescriptor*>(
        completions.buffer)[polled % completions.num_entries];
    const bool phase = (std::atomic_ref(slot.flags) & CompletionDescriptor::kPhase) != 0;
    if (phase != (polled / completions.num_entries % 2 == 0)) return std::nullopt;
    ++polled;
    return slot;
  }

  WorkRing<SendDescriptor> sends;
  WorkRing<ReceiveDescriptor> receives;
  efadv_cq_attr completions;
  std::uint32_t polled = 0;
};

}  // namespace efa::test
