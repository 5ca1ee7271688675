// An NCCL profiler plugin that adds up Weft's events, and prints the totals when it is finalized.
#include <atomic>
#include <cinttypes>
#include <cstdio>

#include "nccl/profiler_event.h"

namespace {

using weft::abi::ProfilerEvent;

enum EventType : std::uint8_t { kernel_channel = 64, net_plugin = 128 };

// The first fields of NCCL's event descriptor, as they are for a network plugin's event.
struct Description {
  std::uint8_t type;
  void* parent;
  int rank;
  std::int64_t id;
  const ProfilerEvent* data;
};

std::atomic<std::uint64_t> started, stopped, sent, received;
// The addresses of these two variables are the only event handles that this profiler gives out.
// Only Weft's events are counted, but NCCL's own need a handle too, because they are the parents of
// Weft's, and NCCL reports an event only if its parent has a handle.
char event_of_nccl, event_of_weft;

int init(void** context, int* wanted_types) {
  *context = &event_of_nccl;
  *wanted_types = kernel_channel | net_plugin;
  return 0;
}

int start(void* /*context*/, void** handle, const Description* event) {
  const bool from_weft = event->type == net_plugin && event->id == weft::abi::kProfilerEventId;
  *handle = from_weft ? &event_of_weft : &event_of_nccl;
  started += from_weft;
  return 0;
}

int stop(void* handle) {
  stopped += handle == &event_of_weft;
  return 0;
}

int update(void* handle, int /*state*/, const ProfilerEvent* const* data) {
  if (handle == &event_of_weft) ((*data)->sending ? sent : received) += (*data)->bytes;
  return 0;
}

int finalize() {
  std::printf("profiler: %" PRIu64 " started, %" PRIu64 " stopped, %" PRIu64 " sent, %" PRIu64
              " received\n",
              started.load(), stopped.load(), sent.load(), received.load());
  return 0;
}

}  // namespace

// NCCL's table for version 4 of the profiler interface. The functions omit the trailing arguments
// that they do not use.
struct ProfilerV4 {
  const char* name = "Counting";
  int (*on_init)(void**, int*) = init;
  int (*on_start)(void*, void**, const Description*) = start;
  int (*on_stop)(void*) = stop;
  int (*on_update)(void*, int, const ProfilerEvent* const*) = update;
  int (*on_finalize)() = finalize;
};

extern "C" {
[[gnu::visibility("default")]] ProfilerV4 ncclProfiler_v4;
}
