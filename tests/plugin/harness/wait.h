// Waits for a condition, with a deadline, so that a hang fails the test.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <source_location>
#include <thread>

#include "plugin/harness/process.h"

namespace weft::test {

using Clock = std::chrono::steady_clock;
using Where = std::source_location;

// The longest that a test waits for anything. The limit tells a hang from a busy machine, and is no
// measure of speed.
inline constexpr std::chrono::seconds kPatience{kSanitized ? 120 : 40};

// Polls until `holds` is true. Call this function only in a rank, where the failure at the deadline
// ends the process and so ends the loop.
template <class Condition>
void until(const char* what, Condition&& holds, Where where = Where::current()) {
  const Clock::time_point deadline = Clock::now() + kPatience;
  for (unsigned polls = 1; !holds(); ++polls) {
    if (polls % 16 != 0) continue;
    // The loop sleeps because ranks may outnumber cores, and the rank that it waits for may need
    // this core. It does not yield instead, since that would give whole time slices to unrelated
    // work.
    std::this_thread::sleep_for(std::chrono::microseconds(10));
    if (Clock::now() > deadline) {
      ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line()))
          << "gave up waiting until " << what;
    }
  }
}

// Calls `check` repeatedly for 100 ms. Tests use this function to show that something does not
// happen, or with an empty `check` to give other threads and ranks time to act.
template <class Check>
void for_a_while(Check&& check) {
  const Clock::time_point end = Clock::now() + std::chrono::milliseconds(100);
  until("a while has passed", [&] {
    check();
    return Clock::now() > end;
  });
}

// Calls `check` about once a millisecond for this long. Tests use this function to keep calling the
// plugin while a fault lasts.
template <class Check>
void throughout(Clock::duration how_long, Check&& check) {
  for (const Clock::time_point end = Clock::now() + how_long; Clock::now() < end;) {
    check();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace weft::test
