#include "nccl/stand_in/kernel.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <future>
#include <vector>

#include "nccl/stand_in/pipe.h"
#include "nccl/stand_in/ring.h"

namespace weft::stand_in {
namespace {

// Each waits on a different peer, so they must run side by side.
class Concurrently {
 public:
  void start(auto task) { tasks_.push_back(std::async(std::launch::async, task)); }
  void finish() {
    for (std::future<void>& task : tasks_) task.get();
  }

 private:
  std::vector<std::future<void>> tasks_;
};

std::uint64_t join(std::uint64_t high, std::uint32_t low) { return high << 32 | low; }

void run_transfer(const Communicator& communicator, const Channel& channel,
                  const Transfer& transfer) {
  if (transfer.peer == communicator.rank) unsupported("sends to oneself");
  const bool sending = transfer.kind == Transfer::Kind::send;
  Peer& peer = channel.peers[transfer.peer];
  Pipe pipe(communicator, (sending ? peer.send : peer.receive).point_to_point, transfer.protocol,
            Pipe::Use::point_to_point);
  std::span rest(std::bit_cast<std::byte*>(join(transfer.buffer_high, transfer.buffer_low)),
                 join(transfer.size_high, transfer.size_low));
  const std::size_t chunk_size = transfer.chunk / (transfer.protocol == Protocol::ll ? 2 : 1);
  do {
    const std::span chunk = rest.first(std::min(chunk_size, rest.size()));
    sending ? pipe.send(chunk) : pipe.receive(chunk);
    rest = rest.subspan(chunk.size());
  } while (!rest.empty());
}

void run_work(const Communicator& communicator, const Channel& channel, const Work& work) {
  if (work.kind == Work::Kind::collectives) {
    for (const Collective& collective : work.collectives) {
      if (!collective.used) return;
      run_collective(communicator, channel, work.function, collective);
    }
    return;
  }
  if (work.kind != Work::Kind::transfers) unsupported("registered buffers");
  Concurrently transfers;
  for (const Transfer& transfer : work.transfers) {
    if (transfer.kind == Transfer::Kind::none || transfer.peer < 0) continue;
    transfers.start([&] { run_transfer(communicator, channel, transfer); });
  }
  transfers.finish();
}

void run_channel(const Communicator& communicator, const Channel& channel, const Work* records,
                 int first) {
  for (Work work = records[first];; work = records[work.next]) {
    if (work.last && work.acknowledge) std::atomic_ref(*channel.work_done).store(work.next);
    run_work(communicator, channel, work);
    if (work.last) return;
  }
}

}  // namespace

void run_kernel(const Communicator& communicator, std::uint64_t channels, const Work* work) {
  try {
    Concurrently blocks;
    for (int block = 0; channels != 0; ++block, channels &= channels - 1) {
      const Channel* channel = &communicator.channels[std::countr_zero(channels)];
      blocks.start([=, &communicator] { run_channel(communicator, *channel, work, block); });
    }
    blocks.finish();
  } catch (const Aborted&) {
    return;
  }
}

}  // namespace weft::stand_in
