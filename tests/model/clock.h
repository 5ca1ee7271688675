// The virtual clock. Code outside the rig costs the time that the model of the CPU gives to its
// instructions, and the rig's own code costs nothing.
#pragma once

#include "model/meter.h"
#include "model/options.h"

namespace model::clock {

// The time of the rank or thread that is running. Whoever switches to another one sets it.
inline Nanoseconds now = 0;
// Everything that has been charged for so far, in every thread.
inline Counts total{};
inline Meter* meter = nullptr;

// Connects to the valgrind tool. This must precede the loading of the plugin.
void attach(const char* plugin);

// Between start() and stop(), the calling thread's instructions are charged for. stop() advances
// `now`, and hands each doorbell that was rung to the network, with the time at which it was rung.
void start();
void stop();

// Stops the clock while this object lives, if the calling thread had started it. It serves the
// rig's functions that the plugin calls.
class Pause {
 public:
  Pause();
  Pause(const Pause&) = delete;
  ~Pause();

 private:
  bool was_running_;
};

// What the plugin's clocks read at virtual time zero.
inline constexpr Nanoseconds kEpoch = 1e12;

}  // namespace model::clock
