// One of NCCL's send or receive comms. It takes the worker's lock around each call to the engine,
// and reports the connection's failure once.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include "plugin/device.h"
#include "plugin/profiler.h"
#include "plugin/worker.h"

namespace weft::plugin {

class Context;
class HangGuard;

// The context, device and worker that a listener or a comm belongs to. The context keeps the worker
// open while it has any such lease.
struct WorkerLease {
  Context& context;
  Device& device;
  Worker& worker;
};

class Comm : public engine::Owner {
 public:
  Comm(const WorkerLease& lease, engine::Connection& connection);
  ~Comm();

  const WorkerLease& lease() const { return lease_; }
  engine::Connection& connection() const { return connection_; }

  // True once the connection is established, and false while the peer has not answered.
  Result<bool> connected();

  Registration& register_memory(std::span<std::byte> bytes, const ofi::MemoryKind& kind);
  void deregister_memory(Registration& registration);

  // Describes a buffer to the engine. A buffer that was registered with another device counts as
  // unregistered.
  engine::Buffer buffer(std::span<std::byte> bytes, int tag, const Registration* memory) const {
    const bool ours = memory && &memory->device == &lease_.device;
    return {bytes, tag, ours ? &memory->memory : nullptr};
  }

  // If send() or receive() gives a null request, NCCL should try again. Their last argument is what
  // NCCL gave for its profiler.
  Result<engine::Request*> send(const engine::Buffer& buffer, void* profile);
  // `into_ring` says that NCCL has marked the receive as one of LL or LL128.
  Result<engine::Request*> receive(std::span<const engine::Buffer> buffers, void** profiles,
                                   bool into_ring);
  // Does what send() or receive() would in the usual case, and reports no failure. In any other
  // case it changes nothing and gives null. `kPost` is one of the engine's short paths.
  template <auto kPost>
  engine::Request* post_plainly(std::span<std::byte> bytes, int tag, const Registration& memory,
                                void* profile) noexcept;
  // Counts a receive whose buffer NCCL has finished with. True if on_consumed() must be called too.
  bool count_consumed() { return sending() || connection_.as<engine::Receiver>().count_consumed(); }
  Result<> on_consumed();
  // Makes received data visible to the GPU. A null request means that the flush is already done.
  Result<engine::Request*> flush(std::span<const engine::Buffer> buffers);

  // True once the request is done. The request is then gone, and `sizes`, unless it is null, holds
  // a size for each buffer.
  static Result<bool> test(engine::Request& request, int* sizes);
  // Gives test()'s answer if that needs no progress pass, no wait for the worker's lock, and no
  // report to the profiler or of a failure. Otherwise gives nothing. Most tests get their answer
  // this way, because another call has just run a progress pass. Only one that is done takes the
  // lock.
  static std::optional<bool> test_fast(engine::Request& request, int* sizes);

  // Returns the blame for the connection's failure. Call it under the worker's lock, and only if
  // the connection has failed. The first call also queues a warning, which is logged after that
  // lock is released. With WEFT_EXIT_ON_ERROR on, the process then ends.
  [[gnu::cold]] tl::unexpected<Blame> report_failure();

  // Logs the counts and ends the connection. Nothing else may be called afterwards.
  void close();

 private:
  static void release_request(const Worker::Access& engine, engine::Request& request, int* sizes);
  [[gnu::cold]] static Result<bool> test_profiled(engine::Request& request, int* sizes);
  void await_confirm_sent();
  void await_staged_sends();
  void await_ring_retraction(const Registration& registration);
  // After the abort of a receive, waits while a sick NIC could still write to the memory.
  void await_withdrawal();
  void guard_against_hang(const std::string& failure);
  bool sending() const { return connection_.sending(); }
  [[gnu::cold]] tl::unexpected<Blame> wrong_direction();
  void note_failure(const Error& error) const;
  std::string describe() const;
  std::string describe_counts() const;

  const WorkerLease lease_;
  engine::Connection& connection_;
  Profiler profiler_;
  bool reported_ = false;
  // Set once a transfer has failed, to end the process if NCCL would hang on the error.
  std::unique_ptr<HangGuard> hang_guard_;
  // For each registration, the number of references that NCCL holds through this comm. The worker's
  // lock guards the map.
  std::unordered_map<const Registration*, unsigned> registrations_;
};

inline Result<engine::Request*> Comm::send(const engine::Buffer& buffer, void* profile) {
  engine::Request* request = nullptr;
  {
    const auto engine = lease_.worker.lock();
    if (!sending()) return wrong_direction();
    request = engine->send(connection_.as<engine::Sender>(), buffer);
    if (connection_.failure()) return report_failure();
  }
  if (request && profile) profiler_.start(*request, 0, buffer, profile);
  return request;
}

inline Result<engine::Request*> Comm::receive(std::span<const engine::Buffer> buffers,
                                              void** profiles, bool into_ring) {
  engine::Request* request = nullptr;
  {
    const auto engine = lease_.worker.lock();
    if (sending()) return wrong_direction();
    request = engine->receive(connection_.as<engine::Receiver>(), buffers, into_ring);
    if (connection_.failure()) return report_failure();
  }
  for (unsigned i = 0; request && profiles && i < buffers.size(); ++i) {
    if (profiles[i]) profiler_.start(*request, i, buffers[i], profiles[i]);
  }
  return request;
}

template <auto kPost>
engine::Request* Comm::post_plainly(std::span<std::byte> bytes, int tag, const Registration& memory,
                                    void* profile) noexcept {
  if (&memory.device != &lease_.device) [[unlikely]]
    return nullptr;
  const engine::Buffer buffer{bytes, tag, &memory.memory};
  engine::Request* request = nullptr;
  if (const auto engine = lease_.worker.try_lock()) [[likely]]
    request = (engine.operator->()->*kPost)(connection_, buffer);
  if (request && profile) profiler_.start(*request, 0, buffer, profile);
  return request;
}

inline Result<> Comm::on_consumed() {
  const auto engine = lease_.worker.lock();
  if (sending()) return wrong_direction();
  engine->on_consumed(connection_.as<engine::Receiver>());
  return {};
}

inline void Comm::release_request(const Worker::Access& engine, engine::Request& request,
                                  int* sizes) {
  if (sizes && request.count == 1) [[likely]] {
    *sizes = static_cast<int>(request.sizes[0]);
  } else if (sizes) {
    for (unsigned i = 0; i < request.count; ++i) sizes[i] = static_cast<int>(request.sizes[i]);
  }
  engine->release(request);
}

inline std::optional<bool> Comm::test_fast(engine::Request& request, int* sizes) {
  Worker& worker = static_cast<Comm*>(request.connection->owner)->lease_.worker;
  if (request.pending.peek() != 0 && !request.done_early)
    return worker.must_wait(request) ? std::optional(false) : std::nullopt;
  const auto engine = worker.try_lock();
  if (!engine || request.profiled != 0 || request.connection->is_over()) [[unlikely]]
    return {};
  release_request(engine, request, sizes);
  return true;
}

inline Result<bool> Comm::test(engine::Request& request, int* sizes) {
  if (request.profiled != 0) return test_profiled(request, sizes);
  Comm& comm = *static_cast<Comm*>(request.connection->owner);
  const auto engine = comm.lease_.worker.lock();
  if (engine->test(request)) {
    release_request(engine, request, sizes);
    return true;
  }
  if (!comm.connection_.failure()) return false;
  return comm.report_failure();
}

}  // namespace weft::plugin
