// What the engine tells and offers the code that looks for the cause of a stall in the whole job.
#pragma once

#include <array>
#include <span>
#include <utility>
#include <vector>

#include "common/deadline.h"
#include "common/limits.h"
#include "common/process_name.h"
#include "engine/wire/frames.h"

namespace weft::engine {

class PeerTable;

// The engine calls these functions under its owner's lock, so they must not block.
class Observer {
 public:
  // Takes a note that a peer's process has sent with send_note().
  virtual void on_note(ProcessId from, std::span<const std::byte> bytes) = 0;
  // True if the observer has a verdict on the present stall, and will log that. The engine then
  // does not warn of a peer that is only late or silent, since that peer may not be the cause.
  virtual bool has_verdict() const = 0;

 protected:
  ~Observer() = default;
};

// What one worker sees of one peer.
struct PeerView {
  wire::WorkerId worker;
  ProcessName process;
  Duration stalled;          // How long the most stalled connection to the peer has waited.
  bool stalled_on_delivery;  // True if that connection waits for its own data to be delivered.
  bool silent;               // True if the peer has not answered keepalives for two seconds.
  bool gone;                 // True if every connection has failed, or its other end has gone.
  RailMask slow;
  // What the open connections have sent to the peer on each rail. It is zero unless asked for.
  std::array<std::uint64_t, kMaxRails> sent_bytes{}, sent_transfers{};
};

// Describes the peers that have a connection, and that answer without a call from their
// application. Counting what was sent visits every connection.
std::vector<PeerView> view_peers(PeerTable& peers, bool count_sent);

// Gives each peer that has stripes queued or posted now, with the rails that they are on.
std::vector<std::pair<wire::WorkerId, RailMask>> busy_rails(PeerTable& peers);

// Queues a note of at most wire::Note::kLargest bytes, which the next progress pass sends.
void send_note(PeerTable& peers, wire::WorkerId to, std::span<const std::byte> bytes);

}  // namespace weft::engine
