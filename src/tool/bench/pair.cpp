// Times and checks the messages of each size, in the modes that run between two ranks.
#include "tool/bench/pair.h"

#include <algorithm>
#include <numeric>

#include "common/format.h"
#include "tool/bench/pattern.h"

namespace weft::bench {
namespace {

constexpr std::size_t kSlotAlignment = 128;

class PairMeasurement {
 public:
  PairMeasurement(Job& job, Pair& pair, std::size_t bytes)
      : job_(job), options_(job.options), pair_(pair), buffers_(pair.buffers()), bytes_(bytes) {}

  PairRow take() {
    const int rank = job_.bootstrap.rank();
    if (buffers_.sends) write_timed_slots(buffers_.outgoing, rank, fill_pattern);
    transfer(options_.warmup);
    if (buffers_.receives) write_timed_slots(buffers_.incoming, 1 - rank, fill_inverted_pattern);
    spin_barrier();

    // Both ranks time the transfer, but only rank 0's time is printed. Rank 0 sends first, so its
    // clock starts before the first byte leaves. The clock stops after the barrier at the end of
    // transfer(), which rank 1 joins only when it has the last byte.
    const Stopwatch stopwatch;
    transfer(options_.iterations);
    const double seconds = stopwatch.seconds();

    std::uint64_t wrong = 0;
    if (buffers_.receives) {
      for_each_timed_slot(buffers_.incoming, 1 - rank, [&](auto slot, auto seed) {
        wrong += count_wrong_bytes(buffers_.incoming.download(slot), seed);
      });
    }
    const std::vector<std::uint64_t> wrongs = job_.bootstrap.gather(wrong);
    const std::size_t per_iteration =
        options_.mode == Mode::latency ? 2 : options_.connections * options_.group;
    return {bytes_, options_.iterations * per_iteration, seconds,
            std::reduce(wrongs.begin(), wrongs.end())};
  }

 private:
  // Calls `visit` with each slot of `buffer` that the timed messages use, and with the seed of the
  // pattern that rank `sender` puts in that slot.
  template <class Visit>
  void for_each_timed_slot(const Buffer& buffer, int sender, Visit visit) {
    job_.watchdog.expect("the test data to be written or checked");
    const SlotLayout& slots = buffers_.slots;
    const std::size_t used = std::min(slots.per_connection, options_.iterations * options_.group);
    for (std::size_t connection = 0; connection < slots.connections; ++connection) {
      for (std::size_t message = 0; message < used; ++message) {
        const std::size_t offset = slots.offset(connection, message);
        visit(buffer.bytes().subspan(offset, bytes_), scramble(bytes_, offset + sender));
        job_.watchdog.advanced();
      }
    }
  }

  template <class Write>
  void write_timed_slots(const Buffer& buffer, int sender, Write write) {
    for_each_timed_slot(buffer, sender, [&](auto slot, auto seed) {
      write(buffer.host_view(slot), seed);
      buffer.upload(slot);
    });
  }

  void transfer(std::size_t count) {
    job_.watchdog.expect(formatted("messages of {} bytes {} rank {}", bytes_,
                                   buffers_.receives ? "from" : "to", 1 - job_.bootstrap.rank()));
    if (options_.mode == Mode::latency) {
      pair_.ping_pong(bytes_, count);
    } else if (buffers_.sends) {
      pair_.send(bytes_, count);
    } else {
      pair_.receive(bytes_, count);
    }
    spin_barrier();
  }

  // Waits for the other rank by spinning, because the time to wake from a sleep would be counted in
  // the result.
  void spin_barrier() {
    job_.bootstrap.barrier([&] {
      pair_.progress_while_waiting();
      job_.backoff.after_pass(false);
    });
  }

  Job& job_;
  const Options& options_;
  Pair& pair_;
  const PairBuffers& buffers_;
  std::size_t bytes_;
};

}  // namespace

SlotLayout::SlotLayout(const Options& options)
    : connections(options.connections),
      per_connection(options.depth * options.group),
      capacity((std::max<std::size_t>(options.max_bytes, 1) + kSlotAlignment - 1) / kSlotAlignment *
               kSlotAlignment) {}

PairBuffers::PairBuffers(const Job& job, const Gpu* gpu)
    : sends(job.options.mode == Mode::latency || job.bootstrap.rank() == 0),
      receives(job.options.mode == Mode::latency || job.bootstrap.rank() == 1),
      slots(job.options),
      outgoing(sends ? slots.bytes() : 0, gpu),
      incoming(receives ? slots.bytes() : 0, gpu) {}

void measure_pair(Job& job, Pair& pair) {
  // The barrier keeps either rank from posting until both have connected, because NCCL too posts
  // nothing before both ends of a connection are open.
  job.bootstrap.barrier();
  for (const std::size_t bytes : sizes_of(job.options)) {
    job.report.add(PairMeasurement(job, pair, bytes).take());
  }
}

}  // namespace weft::bench
