// The errors with which moving data can fail.
#pragma once

#include "engine/connection/connection_errors.h"

namespace weft::engine::errors {

inline constexpr const char* kReportBug =
    "check that every host runs the same release of Weft, then report this as a bug";
inline constexpr const char* kCheckDevice =
    "check the NIC and its driver in dmesg, and the limits on open files and locked memory";

constexpr Error oversized(std::uint64_t size, std::uint64_t capacity) {
  return {Blame::usage,
          "a message of {} bytes met a receive buffer of {}",
          errors::kMatchSizes,
          {size, capacity}};
}

constexpr Error too_large(std::uint64_t size, std::uint64_t limit) {
  return {Blame::usage,
          "a message of {} bytes is over the limit of {}",
          "lower NCCL_BUFFSIZE or NCCL_P2P_NET_CHUNKSIZE",
          {size, limit}};
}

constexpr Error unregistered(std::uint64_t size) {
  return {Blame::caller,
          "a buffer of {} bytes is not inside the registration given with it",
          "register the whole buffer with regMr, on a connection of this device",
          {size}};
}

constexpr Error bad_group() {
  return {Blame::caller,
          "a receive has no buffers, or more than {}",
          "keep to the device's maxRecvs",
          {kMaxGroup}};
}

constexpr Error too_many_receives(std::uint64_t limit) {
  return {Blame::usage,
          "more than {} receive buffers are open at once, which could overrun the NIC's queues",
          "use fewer channels; if several communicators share this device, raise WEFT_WORKERS",
          {limit}};
}

constexpr Error protocol_broken(const char* cause) { return {Blame::peer, cause, kReportBug}; }

constexpr Error too_many_grants() {
  return protocol_broken("the peer granted more buffers than it may");
}

constexpr Error not_open() {
  return protocol_broken("the peer wrote to a buffer that was not open");
}

constexpr Error transfer_failed(unsigned rail, std::uint64_t size, Fault fault) {
  return {Blame::peer,
          "a transfer of {1} bytes failed on rail {0}",
          errors::kCheckPath,
          {rail, size},
          fault};
}

constexpr Error no_rail_left() {
  return {Blame::peer, "no working rail has both ends' buffers registered", errors::kCheckPath};
}

constexpr Error rail_lost(unsigned rail) {
  return {Blame::peer,
          "rail {} failed under a transfer, and the peer cannot fail over",
          "give every rank the same WEFT_FAILOVER, and the same release of libfabric",
          {rail}};
}

constexpr Error arrival_failed(unsigned rail, Fault fault) {
  return {Blame::peer, "an incoming write broke off on rail {}", errors::kSeePeer, {rail}, fault};
}

constexpr Error receive_failed(unsigned rail, std::uint64_t size, Fault fault) {
  return {Blame::peer,
          "a receive of up to {1} bytes failed on rail {0}",
          errors::kCheckPath,
          {rail, size},
          fault};
}

constexpr Error gpu_unreachable(unsigned rail, std::uint64_t size, Fault fault) {
  return {Blame::system,
          "rail {} could not reach {} bytes of this host's GPU memory",
          "look in dmesg for errors of the NIC, the GPU or the IOMMU",
          {rail, size},
          fault};
}

constexpr Error gpu_stuck(std::uint64_t seconds) {
  return {Blame::system,
          "a NIC of this host has not finished flushing or copying data to the GPU for {} s",
          "check this host's NICs in dmesg. With CUDA 11.3 or later, and a GPU that has "
          "cuFlushGPUDirectRDMAWrites, a flush does not need the NIC",
          {seconds}};
}

constexpr Error gpu_copy_uncancelled(unsigned rail) {
  return {Blame::system,
          "the NIC of rail {} failed while it was copying a message to the GPU, and could not "
          "cancel the copy",
          kCheckDevice,
          {rail}};
}

constexpr Error undelivered(std::uint64_t seconds, Fault fault) {
  return {Blame::peer,
          "the peer answers small packets, but our data has not reached it for {} s",
          kCheckMtu,
          {seconds},
          fault};
}

constexpr Error no_barrier(std::uint64_t seconds) {
  return {Blame::peer,
          "a lost write cannot be repeated safely, because for {} s neither our NIC nor the "
          "peer's has been able to close its endpoint",
          "check the NICs at both ends, in dmesg, and replace the instances",
          {seconds}};
}

constexpr Error too_many_flushes() {
  return {Blame::caller,
          "more than {} flushes are open on one connection",
          "test each request until it is done",
          {kMaxReceives}};
}

constexpr Error eager_sends_lost() {
  return {Blame::peer, "the peer closed the endpoint that held messages for it, to end an abort",
          errors::kSeePeer};
}

constexpr Error memory_withdrawn() {
  return {Blame::system, "a buffer was deregistered while this connection was using it",
          "none if the communicator is being aborted; else wait for requests before deregMr"};
}

constexpr Error ring_withdrawn() {
  return {Blame::caller, "a ring of LL or LL128 buffers was deregistered",
          "none if the communicator is being destroyed; otherwise set WEFT_STANDING_GRANTS=no"};
}

// For a caller that does not use its LL and LL128 buffers as standing grants assume.
constexpr Error ring_misused(const char* cause) {
  return {Blame::usage, cause,
          "give every rank the same NCCL_PROTO and tuner; if they have that already, set "
          "WEFT_STANDING_GRANTS=no, and report this with NCCL's version"};
}

constexpr Error wrong_slot() {
  return ring_misused("a message was sent from another LL or LL128 slot than its receive is for");
}

constexpr Error endpoints_closed() {
  return {
      Blame::system,
      "its endpoints were closed, because a connection sharing them was aborted in mid-transfer",
      "look for an earlier error or abort in this process; a larger WEFT_WORKERS keeps more "
      "communicators apart"};
}

constexpr Error out_of_memory() {
  return {Blame::system, "host memory ran out while answering a peer",
          "raise the job's memory limit"};
}

constexpr Error device_failed(const char* cause, Fault fault) {
  return {Blame::system, cause, kCheckDevice, {}, fault};
}

}  // namespace weft::engine::errors
