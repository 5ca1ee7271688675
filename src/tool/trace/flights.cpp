// Works out when a transfer was on the wire, and when it waited for its receiver.
#include "tool/trace/flights.h"

namespace weft::tool::trace {
namespace {

// When a connection closes in mid-send, the plugin ends the NVTX ranges of the send's unfinished
// stripes, and then that of the send. A stripe that ends within this time before such a send is
// therefore taken not to have finished.
constexpr Nanos kClosingTime = 1'000'000;

}  // namespace

std::vector<Part> flights_of(const Transfer& transfer) {
  std::vector<Part> flights = transfer.send.parts;
  for (const Part& arrived : transfer.recv.parts) {
    const Nanos posted = transfer.recv.whole ? transfer.recv.whole->start : arrived.time.start;
    const auto sent = std::ranges::find(flights, arrived.rail, &Part::rail);
    if (sent == flights.end()) {
      flights.push_back({{posted, arrived.time.end}, arrived.rail, arrived.bytes, false, true});
    } else if (sent->time.start >= posted || !sent->eager) {
      sent->time.end = std::max(sent->time.end, arrived.time.end);
    }
  }
  for (Part& flight : flights) {
    const Side &send = transfer.send, &recv = transfer.recv;
    if (std::ranges::count(recv.parts, flight.rail, &Part::rail) > 0) {
      flight.finished = true;
    } else if (recv.whole && !recv.finished) {
      flight.time.end = std::max(flight.time.end, recv.whole->end);
      flight.finished = false;
    } else if (send.whole && !send.finished) {
      // The send did not finish. Closing a connection ends the NVTX ranges of its stripes and then
      // that of their send, so a stripe that ended just before the send did not really finish
      // either.
      flight.finished &= send.whole->end - flight.time.end > kClosingTime;
    }
  }
  return flights;
}

Interval wait_for_receiver(const Transfer& transfer) {
  const Side &send = transfer.send, &recv = transfer.recv;
  if (!send.whole) return {};
  if (recv.whole)
    return {send.whole->start,
            std::min(recv.whole->start, send.finished ? INT64_MAX : send.whole->end)};
  return {send.whole->start, send.parts.empty() ? send.whole->end : send.parts.front().time.start};
}

}  // namespace weft::tool::trace
