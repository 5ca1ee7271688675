// The errors with which puts, gets and signals can fail, beyond those of any transfer.
#pragma once

#include "engine/p2p/transfer_errors.h"

namespace weft::rma::errors {

using engine::errors::protocol_broken;

constexpr Error no_window() {
  return {Blame::caller, "a put, get or signal names no window of its group",
          "pass what regMrSym gave for the same collComm"};
}

constexpr Error outside_window(std::uint64_t size, std::uint64_t offset) {
  return {Blame::usage,
          "{} bytes at offset {} are not inside their window",
          "keep to the size that each rank registered",
          {size, offset}};
}

constexpr Error too_large(std::uint64_t size, std::uint64_t limit) {
  return {
      Blame::usage, "a put or get of {} bytes is over the limit of {}", "divide it", {size, limit}};
}

constexpr Error bad_signal(std::uint64_t offset) {
  return {Blame::usage,
          "a signal at offset {} is not an aligned word of its window",
          "use a multiple of 8 inside a window that starts on one",
          {offset}};
}

inline constexpr const char* kCheckGdrCopy =
    "check that GDRCopy's library and kernel module match, and that the GPU's BAR1 space is not "
    "full";

constexpr Error signal_out_of_reach(std::uint64_t offset) {
  return {Blame::system,
          "GDRCopy could not map the GPU memory of a signal at offset {} of its window",
          kCheckGdrCopy,
          {offset}};
}

constexpr Error window_gone(std::uint64_t window) {
  return {Blame::peer,
          "a put, get or signal needs window {}, which the peer has deregistered",
          "make the ranks meet before any deregisters a window that is in use",
          {window}};
}

constexpr Error too_many_requests(std::uint64_t limit) {
  return {Blame::caller,
          "more than {} puts and gets to one rank are open",
          "test each request until it is done",
          {limit}};
}

constexpr Error kept_window() {
  return {Blame::peer,
          "a window is being deregistered, and the peer did not finish with it in time",
          "none if the communicator is being aborted; else see whether that process is stopped. "
          "WEFT_PEER_TIMEOUT and WEFT_CONNECT_TIMEOUT set the wait"};
}

constexpr Error never_joined(std::uint64_t seconds) {
  return {Blame::peer,
          "the peer has not joined a connect or regMrSym within {} s, and with its WEFT_BACKSTOP "
          "off a late rank cannot be told from a dead one",
          "look in that rank's log; turn WEFT_BACKSTOP on, or raise WEFT_CONNECT_TIMEOUT",
          {seconds}};
}

constexpr Error exiting() {
  return {Blame::caller, "its group was used after the process had begun to exit",
          "finish all puts, gets and signals before exit is called"};
}

constexpr Error closed_early() {
  return {Blame::system, "its group was closed with puts or gets unfinished",
          "none if the communicator is being aborted; else wait for them first"};
}

}  // namespace weft::rma::errors
