// Reports a comm's transfers to NCCL's profiler plugin, always from within one of NCCL's own calls.
// That plugin may block, so no caller may hold a worker's lock.
#pragma once

#include <atomic>
#include <cstring>

#include "engine/p2p/request.h"
#include "nccl/abi.h"
#include "nccl/profiler_event.h"

namespace weft::plugin {

class Profiler {
 public:
  static void use(abi::ProfilerCallback callback) {
    if (callback) callback_ = callback;
  }

  // Installs the callback for ABI v10, with a guard against blank handles. NCCL 2.27 leaves a
  // handle blank unless its profiler follows the proxy's steps, and then crashes on it. A handle
  // from NCCL 2.26 begins with a pointer that is never null, so it never looks blank.
  static void use_unless_blank(abi::ProfilerCallback callback) {
    static std::atomic<abi::ProfilerCallback> unguarded;
    if (!callback) return;
    unguarded = callback;
    use([](void** event, int action, void* parent, std::int64_t id, void* data) {
      constexpr std::array<void*, 2> kBlank{};
      if (action == kStart && std::memcmp(parent, kBlank.data(), sizeof kBlank) == 0)
        return abi::Result::success;
      return unguarded.load()(event, action, parent, id, data);
    });
  }

  Profiler(const engine::Connection& connection, bool tagged)
      : event_{.sending = connection.sending(), .tagged = tagged, .connection = connection.nonce} {
    describe(connection.peer);
  }

  // Sets what events say of the peer. Call it again after the handshake, because only then are the
  // peer's whole name and the number of rails to it known.
  void describe(const engine::Peer& peer) {
    event_.peer = peer.name.c_str();
    event_.rails = static_cast<std::uint8_t>(peer.rails.count());
  }

  // Opens the event for one buffer of a request. `parent` must not be null, or NCCL crashes. NCCL's
  // bootstrap passes null, so callers must check.
  void start(engine::Request& request, unsigned index, const engine::Buffer& buffer, void* parent) {
    event_.tag = buffer.tag;
    event_.bytes = buffer.bytes.size();
    // The handle stays null if no profiler plugin is loaded.
    void*& handle = request.profiler_events[index] = nullptr;
    callback_.load(std::memory_order_relaxed)(&handle, kStart, parent, abi::kProfilerEventId,
                                              &event_);
    if (handle) request.profiled = static_cast<std::uint8_t>(request.profiled | 1U << index);
  }

  // Closes every open event of a request that has finished or failed.
  [[gnu::cold, gnu::noinline]] void stop(engine::Request& request, bool failed) {
    for (unsigned index = 0; request.profiled != 0; ++index, request.profiled >>= 1) {
      if ((request.profiled & 1) == 0) continue;
      abi::ProfilerEvent outcome = event_;
      outcome.failed = failed;
      outcome.tag = 0;
      outcome.bytes = failed ? 0 : request.sizes[index];
      callback_.load()(&request.profiler_events[index], kUpdateAndStop, nullptr,
                       abi::kProfilerEventId, &outcome);
    }
  }

 private:
  static constexpr int kStart = 0, kUpdateAndStop = 3;
  static inline std::atomic<abi::ProfilerCallback> callback_ =
      +[](void**, int, void*, std::int64_t, void*) { return abi::Result::success; };

  abi::ProfilerEvent event_;
};

}  // namespace weft::plugin
