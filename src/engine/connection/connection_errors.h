// The errors with which setting up or keeping a connection can fail.
#pragma once

#include "common/error.h"
#include "common/limits.h"

namespace weft::engine::errors {

inline constexpr const char* kSeePeer = "look in that rank's log for the first error";
inline constexpr const char* kCheckPath =
    "check that the peer's process is alive, and that each rail can reach the peer's rail of the "
    "same number";

inline constexpr const char* kCheckMtu =
    "check that every hop between the hosts passes the interfaces' full MTU, and that no firewall "
    "drops some of the ports; WEFT_PEER_TIMEOUT sets how long to wait";

constexpr Error never_answered(std::uint64_t seconds, Fault fault) {
  return {Blame::peer,
          "the peer did not answer on any rail within {} s",
          "check that it is running and that the firewall or EFA security group allows traffic "
          "both ways; WEFT_CONNECT_TIMEOUT sets the wait",
          {seconds},
          fault};
}

inline constexpr const char* kSeeHost =
    "look in that host's logs for a killed or stopped process, and check the network at "
    "both ends; "
    "WEFT_PEER_TIMEOUT sets how long to wait";

constexpr Error peer_silent(std::uint64_t seconds, Fault fault) {
  return {Blame::peer,
          "the peer used to answer and has been silent for {} s",
          kSeeHost,
          {seconds},
          fault};
}

constexpr Error own_nics_failed(Fault fault) {
  return {Blame::system,
          "no NIC of this host that reaches the peer is in service, and none came back in time",
          "check this host's NICs and their driver in dmesg, and the limits on open files and "
          "locked memory; WEFT_PEER_TIMEOUT sets how long to wait",
          {},
          fault};
}

constexpr Error control_blocked(std::uint64_t seconds) {
  return {
      Blame::peer,
      "the peer answers keepalives, but our larger control packets have not reached it for {} s",
      kCheckMtu,
      {seconds}};
}

constexpr Error peer_could_not_deliver() {
  return {Blame::peer, "the peer gave up because its data does not reach us, though keepalives do",
          kCheckMtu};
}

constexpr Error peer_gone(Fault fault) {
  return {Blame::peer,
          "the peer's endpoints no longer exist",
          "look in that host's logs for the first error or a killed process",
          {},
          fault};
}

constexpr Error rail_silent(std::uint64_t rail, std::uint64_t seconds) {
  return {Blame::peer,
          "the peer is alive, but rail {} to it has been silent for {} s, and failover is off",
          "check that NIC at both ends, in dmesg; the start-up line says why failover is off",
          {rail, seconds}};
}

constexpr Error lost_in_transit(std::uint64_t seconds) {
  return {
      Blame::peer,
      "the peer is alive, but something that one of us sent has been missing for {} s",
      "check that every hop between the hosts passes the interfaces' full MTU, and look in dmesg "
      "at both ends for a NIC that has acknowledged a packet and lost it",
      {seconds}};
}

constexpr Error no_listener() {
  return {Blame::peer, "the peer is no longer listening for this connection", kSeePeer};
}

constexpr Error peer_full() {
  return {Blame::peer,
          "the peer is out of memory, or already receives on {} connections",
          "use fewer channels or communicators, or raise WEFT_WORKERS there",
          {kMaxConnections}};
}

constexpr Error unusable_addresses() {
  return {Blame::usage, "libfabric refused the peer's addresses",
          "give every rank the same FI_PROVIDER, and addresses of one IP version"};
}

constexpr Error control_lost(Fault fault) {
  return {Blame::peer, "a control message could not be delivered", kCheckPath, {}, fault};
}

constexpr Error peer_aborted() {
  return {Blame::peer, "the peer aborted the connection", kSeePeer};
}

constexpr Error peer_closed(std::uint64_t messages) {
  return {Blame::peer, "the peer closed the connection after {} messages", kSeePeer, {messages}};
}

inline constexpr const char* kMatchSizes =
    "give every rank the same counts and types, NCCL_BUFFSIZE and NCCL_P2P_NET_CHUNKSIZE";

constexpr Error peer_saw_oversize() {
  return {Blame::usage, "the peer found a message larger than its receive buffer", kMatchSizes};
}

}  // namespace weft::engine::errors
