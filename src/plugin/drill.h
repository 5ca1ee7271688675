// The process's part in `weft drill`: it checks a request, silences the rails, and remembers until
// when. Each worker ends its own silence, so nothing here or in the tool has to. Not thread-safe.
#pragma once

#include <array>
#include <deque>

#include "common/stats/drill.h"
#include "plugin/device.h"

namespace weft::plugin {

class Drills {
 public:
  explicit Drills(std::deque<Device>& devices) : devices_(devices) {}

  // Returns the statistics of the device with this index, with Device::failover complete.
  stats::Device snapshot(std::size_t index, Time deadline);
  // Silences every rail that the request names, or none if any of that is unsafe.
  void begin(const stats::DrillRequest& request);

 private:
  struct Silence {
    RailMask rail = 0;
    Time until{};
  };

  std::deque<Device>& devices_;
  std::array<Silence, kMaxDevices> silences_{};  // Each device's latest drill.
};

}  // namespace weft::plugin
