// What senders and receivers measure and report for `weft stats`: waits for the receiver, sampled
// latencies, and unfinished work.
#include "engine/p2p/receiver.h"
#include "engine/p2p/sender.h"

namespace weft::engine {
namespace {

using stats::Awaited;
using stats::Work;

// The latency of one message in this many is measured. The number is prime so that the samples do
// not keep step with NCCL's slices.
constexpr unsigned kSamplePeriod = 31;

}  // namespace

void Sender::start_waiting(const Buffer& buffer) {
  refused_at_ = next_timing_ = counters.messages;
  refused_bytes_ = buffer.bytes.size();
  refused_since_ = has_room() ? pools_.clock.now() : Time{};
}

// How long NCCL has been trying to send a message that has no grant, counted from the first isend
// that gave it a null request. Zero if no message is waiting, or if that first refusal was because
// the connection had too many requests, which is not the receiver's doing.
Duration Sender::waited(Time now) const {
  return refused_at_ == counters.messages && refused_since_ != Time{} ? now - refused_since_
                                                                      : Duration{};
}

// Runs when a message starts that has waited or is due to be sampled. Ends the wait's measurement,
// and begins that of the latency.
void Sender::start_timing(Send& send) {
  const Time now = pools_.clock.now();
  const Duration wait = waited(now);
  peer.counters.receiver_wait_ns += wait.count();
  judge_wait(wait);
  if (counters.messages >= next_sample_) {
    next_sample_ = counters.messages + kSamplePeriod;
    if (!timed_) {
      timed_ = &send;
      send.watched = true;
      timed_since_ = now;
    }
  }
  next_timing_ = next_sample_;
}

// Decides whether the next message may be staged. A staged send cannot be timed, because its caller
// stops polling before it completes. So most samples that fall on such a message are skipped, and
// the rest are not staged.
bool Sender::skips_sample() {
  constexpr unsigned kOneIn = 8;
  if (counters.messages < next_sample_) return true;
  if (++skipped_samples_ % kOneIn == 0) return false;
  next_sample_ = counters.messages + kSamplePeriod;
  return true;
}

void Sender::stop_timing(unsigned rail) {
  const Duration latency = pools_.clock.now() - timed_since_;
  timed_ = nullptr;
  peer.counters.add_latency(latency);
  if (rail < kMaxRails) peer.worker_counters.rails[rail].add_latency(latency);
}

stats::Pending Sender::describe(const Send& send, Work work) const {
  const auto rails_in = [&](const List<Stripe>& stripes) {
    RailMask rails = 0;
    for (const Stripe& stripe : stripes) rails |= stripe.send == &send ? rail_bit(stripe.rail) : 0;
    return rails;
  };
  const RailMask lost_on = rails_in(lost), queued = rails_in(waiting);
  const Awaited awaited = !may_write()  ? Awaited::repair
                          : queued != 0 ? Awaited::queue
                                        : Awaited::completion;
  return pending(work, awaited, send.sizes[0], lost_on | queued | rails_in(posted));
}

void Sender::describe(stats::Device& device, WorkerCounters& totals) const {
  Connection::describe(device, totals);
  totals.row_for(peer.process).receiver_wait_ns += waited(pools_.clock.now()).count();
  if (failure() || is_rma()) return;
  for (const Send& send : requests_) {
    if (send.pending > 0) device.add(describe(send, Work::send));
  }
  if (refused_at_ == counters.messages && has_room())
    device.add(pending(Work::send, Awaited::receive, refused_bytes_));
}

void Receiver::describe(stats::Device& device, WorkerCounters& totals) const {
  Connection::describe(device, totals);
  if (failure()) return;
  for (std::uint32_t number = oldest_; number != next(); ++number) {
    const RecvEntry& open = entry(number);
    if (!open.request) continue;
    const Awaited awaited = open.via_loopback            ? Awaited::completion
                            : open.arrived != 0          ? Awaited::rest
                            : precedes(number, granted_) ? Awaited::send
                                                         : Awaited::queue;
    device.add(pending(Work::receive, awaited, open.bytes.size()));
  }
  if (const RailMask rails = ingress_queue_.flushing())
    device.add(pending(Work::flush, Awaited::completion, 0, rails));
}

}  // namespace weft::engine
