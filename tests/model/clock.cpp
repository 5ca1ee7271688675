// Turns the valgrind tool's counts into time, and replaces the C library's clocks and sources of
// randomness, so that nothing that the plugin sees differs between two runs.
#include "model/clock.h"

#include <sys/random.h>
#include <sys/time.h>
#include <valgrind/valgrind.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <filesystem>
#include <random>

#include "model/failure.h"
#include "model/network.h"

namespace model::clock {
namespace {

thread_local bool running = false;
Counts at_start;

Counts since_start(const Counts& counts) {
  return {counts.own - at_start.own,
          counts.libfabric - at_start.libfabric,
          counts.libraries - at_start.libraries,
          counts.locked - at_start.locked,
          counts.fences - at_start.fences,
          counts.doorbells - at_start.doorbells};
}

Nanoseconds time_for(const Counts& counts) {
  const auto each = [](unsigned long count, Nanoseconds time) {
    return static_cast<double>(static_cast<long>(count)) * time;
  };
  return each(counts.own + counts.libfabric + counts.libraries, parameters.instruction) +
         each(counts.locked, parameters.locked) + each(counts.fences, parameters.fence) +
         each(counts.doorbells, parameters.doorbell);
}

// Returns the time for the plugin, in nanoseconds. One rank may be a few microseconds ahead of
// another, but they share a process whose clock must not go back, so this is the latest time yet.
std::int64_t read_clock() {
  static Nanoseconds latest = 0;
  if (running) now += parameters.clock_read;
  const Pause pause;
  latest = std::max(latest, now);
  return static_cast<std::int64_t>(kEpoch + latest);
}

void fill_repeatably(void* bytes, std::size_t size) {
  static std::minstd_rand generator;
  std::generate_n(static_cast<std::uint8_t*>(bytes), size, [] { return generator() >> 8; });
}

}  // namespace

void attach(const char* plugin) {
  static const std::string rig_path = std::filesystem::canonical("/proc/self/exe");
  static const std::string plugin_path = std::filesystem::weakly_canonical(plugin);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a client request returns a word.
  meter = reinterpret_cast<Meter*>(VALGRIND_DO_CLIENT_REQUEST_EXPR(
      0, Meter::kAttach, rig_path.c_str(), plugin_path.c_str(), 0, 0, 0));
  if (!meter) fail("the rig needs its valgrind tool; start it with tests/model/run");
}

void start() {
  running = true;
  at_start = meter->counts;
}

void stop() {
  const Counts spent = since_start(meter->counts);
  running = false;
  if (meter->logged > Meter::kLogSize) fail("one call rang {} doorbells", meter->logged);
  for (const DoorbellWrite& write : std::span(meter->log, std::exchange(meter->logged, 0))) {
    network.ring(write.doorbell, write.value, now + time_for(since_start(write.counts)));
  }
  now += time_for(spent);
  total = {total.own + spent.own,
           total.libfabric + spent.libfabric,
           total.libraries + spent.libraries,
           total.locked + spent.locked,
           total.fences + spent.fences,
           total.doorbells + spent.doorbells};
}

Pause::Pause() : was_running_(running) {
  if (was_running_) stop();
}

Pause::~Pause() {
  if (was_running_) start();
}

}  // namespace model::clock

#pragma GCC visibility push(default)
extern "C" {

int clock_gettime(clockid_t, timespec* result) noexcept {
  const std::int64_t time = model::clock::read_clock();
  *result = {time / 1'000'000'000, time % 1'000'000'000};
  return 0;
}

int gettimeofday(timeval* result, void*) noexcept {
  const std::int64_t time = model::clock::read_clock() / 1000;
  *result = {time / 1'000'000, time % 1'000'000};
  return 0;
}

ssize_t getrandom(void* bytes, std::size_t size, unsigned) {
  model::clock::fill_repeatably(bytes, size);
  return static_cast<ssize_t>(size);
}

int getentropy(void* bytes, std::size_t size) {
  model::clock::fill_repeatably(bytes, size);
  return 0;
}

std::uint32_t arc4random() noexcept {
  std::uint32_t value = 0;
  model::clock::fill_repeatably(&value, sizeof value);
  return value;
}

}  // extern "C"
#pragma GCC visibility pop
