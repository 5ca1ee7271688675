// Chooses the NICs that copy an eager payload from host memory into a GPU.
//
// A copy is an RDMA write from one of the worker's ingress endpoints to another. If one NIC is both
// of its ends and turns sick, nothing can stop the write, and so it cannot be repeated. A device
// that can fail over therefore copies from one NIC to another, either of which can stop the write.
#pragma once

#include <array>
#include <optional>

#include "engine/peer/peer.h"

namespace weft::engine {

struct CopyRoute {
  bool crosses() const { return from != to; }

  unsigned from;  // The rail that reads the payload.
  unsigned to;    // The rail that writes to the GPU.
  // The ingress endpoint of `to`, in the address vector of `from`. Empty if the rails are the same.
  std::optional<AddressHandle> destination{};
};

class CopyRoutes {
 public:
  explicit CopyRoutes(Endpoints& endpoints);

  // True if a copy of this peer's payload would survive a NIC's failure as well as any other
  // transfer would, as of the latest review(). Credit is never taken back, so a few payloads may
  // still come after this has turned false.
  bool are_safe(const Peer& peer) const {
    return !fails_over_ || has_two_rails(trusted_ & ~peer.rails.down());
  }

  // Chooses a route whose `to` is one of `registered`, and is `wanted` if that will do. A route
  // within one NIC avoids `failed_alone` if it can. Empty if none of `registered` is in service.
  std::optional<CopyRoute> choose(const Peer& peer, RailMask registered, unsigned wanted,
                                  RailMask failed_alone);
  void on_arrival(const CopyRoute& route) { proven_ |= route.crosses(); }
  // Either NIC may be at fault, so neither is used for a copy between NICs for a while.
  void on_failure(const CopyRoute& route);
  // Call this once in each of the rail monitor's rounds.
  void review(Time now);

 private:
  // What two rails have in their address vectors, so that the one can write to the other.
  struct Link {
    Address ingress;  // The target's address when `destination` was inserted.
    std::optional<AddressHandle> destination;
    bool source_known = false;  // True once the target has an address of the source's NIC.
  };

  RailMask in_service() const;
  static bool has_two_rails(RailMask rails) { return (rails & (rails - 1)) != 0; }
  void update_trusted();
  std::optional<AddressHandle> connect(unsigned from, unsigned to);

  Endpoints& endpoints_;
  const bool fails_over_;
  // The rails that are in service and not in `doubted_`. Zero if no copy can be cancelled.
  RailMask trusted_ = 0;
  // True once a copy between NICs has arrived. Until then, a failure may mean that the network does
  // not let this host's NICs reach each other, so it is doubted for the longest time at once.
  bool proven_ = false;
  RailMask doubted_ = 0;
  Time doubt_ends_{};
  // How long the next doubt lasts. It doubles each time, because the rail monitor may never learn
  // of a dead link that only copies use, such as a standby's.
  Duration doubt_time_ = std::chrono::seconds(30);
  std::array<std::array<Link, kMaxRails>, kMaxRails> links_{};  // Indexed by `from`, and then `to`.
};

}  // namespace weft::engine
