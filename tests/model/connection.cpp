// Lays out NCCL's buffers, and finds each message's slot in them.
#include "model/connection.h"

#include <cstdlib>

namespace model {
namespace {

constexpr std::array<std::size_t, kProtocols> kPrivateBufferSizes{512 << 10, 4800 << 10, 8 << 20};

// Returns the slot of a message at one end, whose proxy has the transfer at `position` in an
// operation of that many transfers.
Slot& slot_of(const Transfer& transfer, const Connection::End& end, std::size_t message,
              std::size_t position, std::size_t transfers) {
  Buffer& buffer = *end.buffers[transfer.protocol];
  if (transfer.connection.shared) {
    return buffer.slot(transfer.connection.first_shared_slot +
                       message % transfer.depth(transfers) * transfers + position);
  }
  return buffer.slot(transfer.step(message) % kSteps / transfer.slice);
}

}  // namespace

long nccl_setting(const char* name, long otherwise) {
  const char* text = std::getenv(name);
  return text && *text ? std::strtol(text, nullptr, 0) : otherwise;
}

Transfer::Transfer(Connection& its_connection, Protocol its_protocol, std::size_t count)
    : connection(its_connection),
      protocol(its_protocol),
      messages(count),
      slice(protocol == kSimple ? connection.simple_slice : 1) {
  static std::size_t next_serial = 0;
  first_serial = std::exchange(next_serial, next_serial + messages);
  // A ring's Simple chunk has two slices. NCCL skips steps to start a collective on a whole chunk.
  const std::size_t chunk = slice == 1 ? 1 : 2 * slice;
  first_step = (connection.next_step + chunk - 1) / chunk * chunk;
  connection.next_step = step(messages);
}

Slot& Transfer::source(std::size_t message) const {
  return slot_of(*this, connection.sender, message, 0, 1);
}

Slot& Transfer::target(std::size_t message) const {
  return slot_of(*this, connection.receiver, message, position, siblings);
}

void Connections::attach(Connection::End& end, Protocol protocol, Buffer& buffer) {
  end.buffers[protocol] = &buffer;
  end.registrations[protocol] = net_.register_buffer(end.comm, buffer);
}

Buffer& Connections::private_buffer(Protocol protocol, std::size_t slice, bool on_gpu) {
  const std::size_t slots = kSteps / slice;
  return buffers_.emplace_back(slots, kPrivateBufferSizes[protocol] / slots, message_size_, on_gpu);
}

Buffer& Connections::shared_buffer(std::size_t slots, std::size_t slot_size) {
  return buffers_.emplace_back(slots, slot_size, message_size_, true);
}

Connection& Connections::open_private(std::size_t from, std::size_t to, std::size_t simple_slice) {
  const Comms comms = net_.connect(from, to);
  Connection& connection = connections_.emplace_back(Connection{.sender = {comms.sender},
                                                                .receiver = {comms.receiver},
                                                                .tag = static_cast<int>(from),
                                                                .simple_slice = simple_slice});
  connection.writable.advance(kSteps, 0);
  for (const Protocol protocol : {kLL, kLL128, kSimple}) {
    const std::size_t slice = protocol == kSimple ? simple_slice : 1;
    // LL's send buffer is on the host, where the proxy can check its flags.
    attach(connection.sender, protocol, private_buffer(protocol, slice, protocol != kLL));
    attach(connection.receiver, protocol, private_buffer(protocol, slice, true));
  }
  return connection;
}

Connection& Connections::open_shared(const Comms& comms, int tag, Buffer& source, Buffer& target,
                                     std::size_t first_slot) {
  Connection& connection = connections_.emplace_back(Connection{.sender = {comms.sender},
                                                                .receiver = {comms.receiver},
                                                                .tag = tag,
                                                                .shared = true,
                                                                .first_shared_slot = first_slot});
  attach(connection.sender, kSimple, source);
  attach(connection.receiver, kSimple, target);
  return connection;
}

}  // namespace model
