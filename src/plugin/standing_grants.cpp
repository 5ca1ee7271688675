// Checks Weft's setting, NCCL's release and NCCL's settings for what rules standing grants out.
#include "plugin/standing_grants.h"

#include <atomic>

#include "plugin/nccl_release.h"
#include "plugin/nccl_settings.h"

namespace weft::plugin {
namespace {

// Whether NCCL may put the LL rings of several ranks on one connection. A count of consumed
// receives then says nothing of any one ring. NCCL reads these settings once in a process, so the
// answer stays true once it has been.
bool rings_may_share_a_connection() {
  static std::atomic<bool> seen;
  if (nccl_number("NCCL_ALLOC_P2P_NET_LL_BUFFERS", 0) == 1 &&
      nccl_number("NCCL_NET_SHARED_COMMS", 1) != 0 &&
      nccl_number("NCCL_NET_SHARED_BUFFERS", 1) != 0) {
    seen = true;
  }
  return seen;
}

}  // namespace

std::string_view obstacle_to_standing_grants(const Settings& settings) {
  const bool rings_shared = rings_may_share_a_connection();
  const NcclRelease nccl = NcclRelease::current();
  if (!settings.standing_grants) return "WEFT_STANDING_GRANTS is off";
  if (!nccl.possible.marks_ll_receives()) return "they need NCCL 2.24 or later";
  if (!nccl.suits_standing_grants)
    return "this NCCL is not a release that Weft knows, or does not export ncclGetVersion";
  if (nccl_number("NCCL_NET_OPTIONAL_RECV_COMPLETION", 1) == 0)
    return "NCCL_NET_OPTIONAL_RECV_COMPLETION is 0";
  if (rings_shared) return "NCCL_ALLOC_P2P_NET_LL_BUFFERS is 1; use WEFT_ALL_TO_ALL_LL instead";
  return {};
}

}  // namespace weft::plugin
