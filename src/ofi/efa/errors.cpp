// The table of the efa provider's error codes.
#include "ofi/efa/errors.h"

#include <algorithm>
#include <array>

#include "ofi/locked_memory.h"

namespace weft::ofi {
namespace {

constexpr const char* kSeePeer = "look in that host's logs for the first error or a killed process";
constexpr const char* kSeeNic =
    "look in dmesg for errors of the efa driver; replace the instance if it recurs";
constexpr const char* kReportBug = "report this as a bug";

constexpr int kNoSuchQueuePair = 9;

enum class Cause : std::uint8_t { path, other };

// The explanation of one or two of the provider's codes. The codes are written as numbers, because
// no public header names them.
struct Row {
  std::array<int, 2> codes;
  Cause cause;
  Explanation explanation;
};
constexpr Row kRows[] = {
    {{1, 2}, Cause::path, {Blame::system, "our queue pair has failed or was torn down", kSeeNic}},
    {{3, 3},
     Cause::other,
     {Blame::system, "the NIC does not have this operation",
      "unset WEFT_PROTOCOL and WEFT_FABRIC, or update the EFA driver"}},
    {{4, 4}, Cause::path, {Blame::system, "the NIC no longer knows the peer's address", kSeeNic}},
    {{5, 5},
     Cause::other,
     {Blame::system, "the NIC refused our own memory's registration",
      "keep a buffer allocated and registered while it is in use"}},
    {{6, 11},
     Cause::other,
     {Blame::system, "a packet was too long for the NIC or for the peer's buffer", kReportBug}},
    {{7, 7}, Cause::other, {Blame::peer, "the peer's buffer is no longer registered", kSeePeer}},
    {{8, 12}, Cause::path, {Blame::peer, "the peer's NIC broke off the operation", kSeePeer}},
    {{kNoSuchQueuePair, kNoSuchQueuePair},
     Cause::path,
     {Blame::peer, "the peer's endpoint is gone: its process has ended, or has aborted", kSeePeer}},
    {{10, 10},
     Cause::path,
     {Blame::peer, "the peer is not taking messages", "check whether its process is stopped"}},
    {{13, 4124},
     Cause::path,
     {Blame::peer, "the peer used to answer and has stopped",
      "check that its instance and NIC are up, then look in that host's logs"}},
    {{14, 14},
     Cause::path,
     {Blame::peer, "the peer is alive, but has forgotten our address", kSeePeer}},
    {{15, 15},
     Cause::path,
     {Blame::peer, "the peer has never answered",
      "give the security group an inbound and an outbound rule for all traffic that name "
      "the group itself (0.0.0.0/0 is not enough), and keep the hosts in one subnet"}},
    {{18, 18},
     Cause::other,
     {Blame::usage, "the two NICs have different features turned on",
      "use one instance type, EFA driver and libfabric on every host"}},
    {{4105, 4112},
     Cause::other,
     {Blame::system, "libfabric could not get memory for its buffers", kRaiseLockedMemory}},
    {{4113, 4126},
     Cause::other,
     {Blame::peer, "the peer's NIC can be reached, but its process has never answered", kSeePeer}},
};

const Row* row_of(Fault fault) {
  const auto* row = std::ranges::find_if(kRows, [&](const Row& one) {
    return std::ranges::count(one.codes, fault.provider_code) > 0;
  });
  return row == std::end(kRows) ? nullptr : row;
}

}  // namespace

const Explanation* explain_efa(Fault fault) {
  const Row* row = row_of(fault);
  return row ? &row->explanation : nullptr;
}

bool efa_blames_path(Fault fault) {
  const Row* row = row_of(fault);
  return row && row->cause == Cause::path;
}

bool efa_blames_peer(Fault fault) {
  const Row* row = row_of(fault);
  return row && row->explanation.blame == Blame::peer;
}

bool efa_target_is_gone(Fault fault) { return fault.provider_code == kNoSuchQueuePair; }

}  // namespace weft::ofi
