// Waits, up to a deadline, for a condition that is true only for instants, such as a busy lock
// being free.
#pragma once

#include <chrono>
#include <thread>

#include "common/deadline.h"

namespace weft {

// Calls `holds` until it returns true. Returns false if the deadline passes first.
//
// A polling thread releases its lock only for instants. Spinning catches such an instant if that
// thread is on another core, and the occasional sleep lets it run if it shares our core.
bool spin_until(Time deadline, auto holds) {
  constexpr unsigned kTriesBetweenNaps = 8192;
  constexpr std::chrono::microseconds kNap{10};
  for (unsigned tries = 1; !holds(); ++tries) {
    if (tries % kTriesBetweenNaps != 0) continue;
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(kNap);
  }
  return true;
}

}  // namespace weft
