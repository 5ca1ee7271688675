// Measures a rate for `weft doctor`, by streaming messages through the plugin for a given time.
//
// A stream starts with one untimed message, which makes the provider open its connections. Data
// messages follow. It ends with kInFlight messages of one byte, which use up the posted receives.
#include <algorithm>
#include <cstring>
#include <deque>
#include <stdexcept>
#include <thread>

#include "tool/doctor/probe.h"

namespace weft::tool::doctor {
namespace {

using StreamClock = std::chrono::steady_clock;

constexpr std::size_t kInFlight = 4;
// A data message has a quarter of the bytes sent so far, within these limits. A fast rail soon gets
// large messages, and a slow one is never left with much to deliver when the time is up.
constexpr std::size_t kSmallestData = 64 << 10, kLargestData = 2 << 20;
// The untimed message is too large to be sent eagerly, so that it takes the same path as the data.
constexpr std::size_t kOpeningBytes = 16 << 10;
constexpr std::size_t kClosingBytes = 1;

}  // namespace

class Probe::StreamSender {
 public:
  StreamSender(Probe& probe, const loader::Handle& next, std::chrono::milliseconds duration)
      : probe_(probe), end_(probe.add_end(kLargestData)), next_(next), duration_(duration) {
    std::memset(end_.buffer.bytes().data(), 1, kLargestData);  // Page faults would lower the rate.
  }

  bool finished() const { return closing_sent_ == kInFlight && requests_.empty(); }

  // Posts or completes one message if it can, and returns whether it did.
  bool advance() {
    if (!probe_.open(end_, &next_)) return false;
    if (!requests_.empty() && probe_.completed(requests_.front())) {
      requests_.pop_front();
      return true;
    }
    if (requests_.size() == kInFlight || closing_sent_ == kInFlight) return false;
    const std::size_t size = next_size();
    loader::Request* request = probe_.post_send(end_, size);
    if (!request) return false;
    requests_.push_back(request);
    if (size == kClosingBytes) ++closing_sent_;
    if (bytes_sent_ == kOpeningBytes) stop_at_ = StreamClock::now() + duration_;
    bytes_sent_ += size;
    return true;
  }

 private:
  std::size_t next_size() const {
    if (bytes_sent_ == 0) return kOpeningBytes;
    if (StreamClock::now() >= stop_at_) return kClosingBytes;
    return std::clamp(bytes_sent_ / kInFlight, kSmallestData, kLargestData);
  }

  Probe& probe_;
  End& end_;
  loader::Handle next_;
  const std::chrono::milliseconds duration_;
  // The time after which no more data is sent. Set when the first data message has been posted.
  StreamClock::time_point stop_at_ = StreamClock::time_point::max();
  std::deque<loader::Request*> requests_;
  std::size_t bytes_sent_ = 0, closing_sent_ = 0;
};

// The receiver starts its clock before it posts the first receive for data. A delay at either end
// can therefore lower the rate but never raise it, and a late start of one rank does neither.
class Probe::StreamReceiver {
 public:
  explicit StreamReceiver(Probe& probe) : probe_(probe), end_(probe.add_end(kLargestData)) {
    std::memset(end_.buffer.bytes().data(), 1, kLargestData);  // Page faults would lower the rate.
  }

  bool finished() const { return to_post_ == 0 && requests_.empty(); }

  // Posts or completes one receive if it can, and returns whether it did. All receives share one
  // buffer, because nothing reads the data.
  bool advance() {
    if (!probe_.open(end_, nullptr)) return false;
    if (loader::Request* request = to_post_ > 0 ? probe_.post_receive(end_) : nullptr) {
      requests_.push_back(request);
      --to_post_;
      return true;
    }
    const auto size = requests_.empty() ? std::nullopt : probe_.completed(requests_.front());
    if (!size) return false;
    requests_.pop_front();
    if (*size == kOpeningBytes) {
      started_ = StreamClock::now();
      to_post_ = kInFlight;
    } else if (*size != kClosingBytes) {
      bytes_ += *size;
      last_arrival_ = StreamClock::now();
      ++to_post_;
    }
    return true;
  }

  // Returns the rate in Mbit/s. The time of a stream that has stalled counts until now.
  double rate() const {
    const std::chrono::duration<double, std::micro> elapsed =
        (finished() ? last_arrival_ : StreamClock::now()) - started_;
    return bytes_ == 0 ? 0 : 8 * static_cast<double>(bytes_) / elapsed.count();
  }

 private:
  Probe& probe_;
  End& end_;
  std::deque<loader::Request*> requests_;
  std::size_t to_post_ = 1, bytes_ = 0;
  StreamClock::time_point started_, last_arrival_;
};

double Probe::measure_rate(const loader::Handle& next, std::chrono::milliseconds duration,
                           std::chrono::seconds timeout) {
  // An idle loop sleeps after this long. On a busy host, a thread that sleeps gets the processor
  // back sooner than one that yields or spins, and leaves it to the other end meanwhile.
  constexpr std::chrono::microseconds kSpin(200), kSleep(50);
  StreamSender sender(*this, next, duration);
  StreamReceiver receiver(*this);
  bool send_failed = false, receive_failed = false;
  // A failed send does not stop the receiver, whose stream comes from another rank.
  const auto advance_end = [](auto& end, bool& failed) {
    try {
      return !failed && end.advance();
    } catch (const std::runtime_error&) {
      failed = true;
      return false;
    }
  };
  auto last_progress = StreamClock::now();
  const auto give_up = last_progress + duration + timeout;
  while (!(send_failed || sender.finished()) || !(receive_failed || receiver.finished())) {
    const bool sent = advance_end(sender, send_failed);
    const bool received = advance_end(receiver, receive_failed);
    const auto now = StreamClock::now();
    if (now >= give_up) break;
    if (sent || received) last_progress = now;
    if (now - last_progress > kSpin) std::this_thread::sleep_for(kSleep);
  }
  return receiver.rate();
}

}  // namespace weft::tool::doctor
