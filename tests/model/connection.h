// NCCL's side of a connection: its buffers, the counters through which its GPUs and proxies talk,
// and the messages that one collective sends over it.
#pragma once

#include <array>
#include <deque>

#include "model/buffer.h"
#include "model/net.h"

namespace model {

// A connection's private buffer is a ring of this many steps.
inline constexpr std::size_t kSteps = 8;
// A buffer that connections share has this many slots for each channel.
inline constexpr std::size_t kSharedSlots = 16;

// A count of steps that one side advances and the other polls, with the time of each advance.
class Counter {
 public:
  void advance(std::size_t value, Nanoseconds time) { history_.emplace_back(value, time); }
  // Returns when the count reaches `value`, or kNever if that is not yet known. No later call may
  // ask about a lower value.
  Nanoseconds time_of(std::size_t value) {
    while (!history_.empty() && history_.front().first < value) history_.pop_front();
    return history_.empty() ? kNever : history_.front().second;
  }

 private:
  std::deque<std::pair<std::size_t, Nanoseconds>> history_;
};

// One direction, for one sending GPU. Several connections may share their comms.
struct Connection {
  struct End {
    Comm comm;
    std::array<Buffer*, kProtocols> buffers{};
    std::array<void*, kProtocols> registrations{};
  };

  End sender, receiver;
  int tag = 0;
  // True if the messages, which are then all Simple, go through buffers that connections share.
  bool shared = false;
  std::size_t first_shared_slot = 0;
  std::size_t simple_slice = 1;  // The steps that each Simple message takes up.
  std::size_t next_step = 0;

  Counter writable;  // The sender's proxy tells its GPU how far it may write.
  Counter written;   // The sender's GPU tells its proxy how far it has written.
  Counter received;  // The receiver's proxy tells its GPU how far messages have arrived.
  Counter consumed;  // The receiver's GPU tells its proxy how far it has read.
};

// The messages of one collective on one connection, which are numbered from 0.
struct Transfer {
  Transfer(Connection& its_connection, Protocol its_protocol, std::size_t count);

  // The step at which a message starts.
  std::size_t step(std::size_t message) const { return first_step + message * slice; }
  Slot& source(std::size_t message) const;
  Slot& target(std::size_t message) const;
  // How many messages a proxy keeps open, if its operation has that many transfers.
  std::size_t depth(std::size_t transfers) const {
    return std::min(kSteps, kSharedSlots / transfers) / slice;
  }

  Connection& connection;
  Protocol protocol;
  std::size_t messages, slice, first_step;
  std::size_t first_serial;  // The serial number of the first message's content.
  // The transfer's index in the receiving proxy's operation, and that operation's size.
  std::size_t position = 0, siblings = 1;
  std::size_t written = 0, consumed = 0;  // The messages that each GPU has handled.
};

// Opens connections, and gives them the buffers that NCCL would. The sizes are those that both
// plugins have NCCL use on AWS.
class Connections {
 public:
  static constexpr std::size_t kSharedSlotSize = 512 << 10;

  Connections(Net& net, std::size_t message_size) : net_(net), message_size_(message_size) {}

  // A connection that has a private buffer for each protocol, like those of rings and trees.
  Connection& open_private(std::size_t from, std::size_t to, std::size_t simple_slice);
  // A connection for sends and receives, whose slots begin at `first_slot` of the two buffers.
  Connection& open_shared(const Comms& comms, int tag, Buffer& source, Buffer& target,
                          std::size_t first_slot);
  Buffer& shared_buffer(std::size_t slots, std::size_t slot_size = kSharedSlotSize);

 private:
  void attach(Connection::End& end, Protocol protocol, Buffer& buffer);
  Buffer& private_buffer(Protocol protocol, std::size_t slice, bool on_gpu);

  Net& net_;
  std::size_t message_size_;
  std::deque<Buffer> buffers_;
  std::deque<Connection> connections_;
};

// Returns the value of one of NCCL's numeric settings. Call it after the plugin's init, which may
// set them.
long nccl_setting(const char* name, long otherwise);

}  // namespace model
