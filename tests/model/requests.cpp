// Builds the arguments of isend, irecv, test and irecvConsumed.
#include "model/requests.h"

namespace model {
namespace {

using weft::abi::NetV12;

constexpr std::size_t kLargestGroup = 8;

// NCCL always passes a handle for its profiler, which only its own callback reads.
std::array<void*, 2> profiler_handle;

}  // namespace

bool Requests::send(std::size_t message) {
  const Connection& connection = first().connection;
  const Comm& comm = connection.sender.comm;
  const Slot& slot = first().source(message);
  void*& request = requests_[message % kSteps];
  net_->call(comm.rank, &NetV12::isend, comm.handle, slot.bytes.data(), slot.message_size,
             connection.tag, connection.sender.registrations[first().protocol], &profiler_handle,
             &request);
  return request != nullptr;
}

bool Requests::receive(std::size_t message) {
  std::array<void*, kLargestGroup> data{}, registrations{}, profiles{};
  std::array<std::size_t, kLargestGroup> sizes{};
  std::array<int, kLargestGroup> tags{};
  for (std::size_t i = 0; i < transfers_.size(); ++i) {
    const Transfer& transfer = *transfers_[i];
    const std::span<std::byte> bytes = transfer.target(message).bytes;
    data[i] = bytes.data();
    sizes[i] = bytes.size();
    tags[i] = transfer.connection.tag;
    registrations[i] = transfer.connection.receiver.registrations[transfer.protocol];
    profiles[i] = &profiler_handle;
  }
  const Comm& comm = first().connection.receiver.comm;
  const bool optional = first().protocol != kSimple && transfers_.size() == 1;
  void*& request = requests_[message % kSteps];
  // NOLINTNEXTLINE(performance-no-int-to-ptr): NCCL's marker is a small integer.
  request = optional ? reinterpret_cast<void*>(weft::abi::kOptionalRecvCompletion) : nullptr;
  net_->call(comm.rank, &NetV12::irecv, comm.handle, static_cast<int>(transfers_.size()),
             data.data(), sizes.data(), tags.data(), registrations.data(), profiles.data(),
             &request);
  return request != nullptr;
}

bool Requests::test_send(std::size_t message) {
  int done = 0, size = 0;
  net_->call(first().connection.sender.comm.rank, &NetV12::test, requests_[message % kSteps], &done,
             &size);
  if (done) first().source(message).require_unread();
  return done != 0;
}

bool Requests::test_receive(std::size_t message) {
  int done = 0;
  std::array<int, kLargestGroup> sizes{};
  net_->call(first().connection.receiver.comm.rank, &NetV12::test, requests_[message % kSteps],
             &done, sizes.data());
  // NCCL uses the sizes only of Simple messages.
  for (std::size_t i = 0; done && first().protocol == kSimple && i < transfers_.size(); ++i) {
    const std::size_t sent = transfers_[i]->target(message).message_size;
    if (std::cmp_not_equal(sizes[i], sent)) {
      fail("a message of {} bytes was reported as {}", sent, sizes[i]);
    }
  }
  return done != 0;
}

void Requests::report_consumed(std::size_t message) {
  void* request = std::exchange(requests_[message % kSteps], nullptr);
  if (!request || !net_->has_irecv_consumed()) return;
  const Comm& comm = first().connection.receiver.comm;
  net_->call(comm.rank, &NetV12::irecvConsumed, comm.handle, static_cast<int>(transfers_.size()),
             request);
}

}  // namespace model
