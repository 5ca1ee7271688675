// Waits, with a limit, for something that another thread allows only for instants.
#pragma once

#include <chrono>
#include <thread>

#include "common/deadline.h"

namespace weft {

// Gives false if the deadline passes before `holds` is true. A thread that polls frees its lock
// only for instants. Spinning catches one from another core, and a nap lets that thread run on
// ours.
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
