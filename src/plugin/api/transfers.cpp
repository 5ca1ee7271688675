// The calls that NCCL makes for every message, and the plugin's one instance of the engine. Each
// call is compiled into one function, apart from its rare paths.
#include "engine/engine_impl.h"
#include "plugin/api/arguments.h"
#include "plugin/api/boundary.h"
#include "plugin/api/entry_points.h"
#include "plugin/comm.h"

template class weft::engine::Engine<weft::ofi::Transport>;

namespace weft::plugin::api {
namespace {

using engine::Request;

// Turns the parallel arrays that irecv and iflush take into the engine's buffers.
class BufferList {
 public:
  BufferList(const Comm& comm, int count, void** data, const auto* sizes, const int* tags,
             void** memories)
      // A count that is out of range becomes zero, for which the engine fails the connection with a
      // message that gives the limit.
      : count_(static_cast<unsigned>(count) <= kMaxGroup ? count : 0) {
    for (unsigned i = 0; i < count_; ++i) {
      new (&buffers_[i]) engine::Buffer(
          comm.buffer(bytes_of(data[i], sizes[i]), tags ? tags[i] : 0,
                      Opaque<Registration>::unwrap(memories ? memories[i] : nullptr)));
    }
  }
  std::span<const engine::Buffer> buffers() const { return std::span(buffers_).first(count_); }

 private:
  unsigned count_;
  // The union keeps the array uninitialised, so that no call pays for clearing all its elements.
  union {
    std::array<engine::Buffer, kMaxGroup> buffers_;
  };
};

[[gnu::flatten, gnu::noinline]] abi::Result send_in_full(void* comm, void* data, std::size_t size,
                                                         int tag, void* memory, void* profile,
                                                         void** request) noexcept {
  *request = nullptr;
  return at_boundary("isend", [&] {
    auto& sender = required<Comm>(comm, "comm");
    return give(request, sender.send(sender.buffer(bytes_of(data, size), tag,
                                                   Opaque<Registration>::unwrap(memory)),
                                     profile));
  });
}

// NCCL marks an LL or LL128 receive as needing no completion. Weft makes an ordinary request all
// the same, because only an open request notices a dead sender.
bool is_marked(void* const* request) {
  return reinterpret_cast<std::uintptr_t>(*request) == abi::kOptionalRecvCompletion;
}

abi::Result receive(void* comm, int count, void** data, auto* sizes, int* tags, void** memories,
                    void** profiles, void** request) noexcept {
  const bool into_ring = is_marked(request);
  *request = nullptr;
  return at_boundary("irecv", [&] {
    auto& receiver = required<Comm>(comm, "comm");
    return give(request,
                receiver.receive(BufferList(receiver, count, data, sizes, tags, memories).buffers(),
                                 profiles, into_ring));
  });
}

// With the usual count of 1 as a constant, the compiler removes every loop.
[[gnu::flatten, gnu::noinline]] abi::Result receive_in_full(void* comm, int count,
                                                            auto... arguments) noexcept {
  return count == 1 ? receive(comm, 1, arguments...) : receive(comm, count, arguments...);
}

// Tries one of the engine's short paths.
template <auto kPost>
[[gnu::flatten, gnu::noinline]] abi::Result receive_one(void* comm, void** data, auto* sizes,
                                                        int* tags, void** memories, void** profiles,
                                                        void** request) noexcept {
  Request* posted = Opaque<Comm>::unwrap(comm)->post_plainly<kPost>(
      bytes_of(*data, *sizes), *tags, *Opaque<Registration>::unwrap(*memories),
      profiles ? *profiles : nullptr);
  if (!posted) [[unlikely]]
    return receive_in_full(comm, 1, data, sizes, tags, memories, profiles, request);
  *request = Opaque<Request>::wrap(posted);
  return abi::Result::success;
}

[[gnu::flatten, gnu::noinline]] abi::Result test_in_full(void* request, int* done,
                                                         int* sizes) noexcept {
  *done = 0;
  return at_boundary("test", [&] {
    return Comm::test(required<Request>(request, "request"), sizes).map([&](bool finished) {
      *done = finished;
    });
  });
}

[[gnu::flatten, gnu::noinline]] abi::Result consumed_in_full(void* comm) noexcept {
  return at_boundary("irecvConsumed", [&] { return required<Comm>(comm, "comm").on_consumed(); });
}

}  // namespace

[[gnu::flatten]] abi::Result isend(void* comm, void* data, std::size_t size, int tag, void* memory,
                                   void* profile, void** request) noexcept {
  if (comm && memory) [[likely]] {
    *request =
        Opaque<Request>::wrap(Opaque<Comm>::unwrap(comm)->post_plainly<&Engine::send_plainly>(
            bytes_of(data, size), tag, *Opaque<Registration>::unwrap(memory), profile));
    if (*request) [[likely]]
      return abi::Result::success;
  }
  return send_in_full(comm, data, size, tag, memory, profile, request);
}

template <class Size>
abi::Result irecv(void* comm, int count, void** data, Size* sizes, int* tags, void** memories,
                  void** profiles, void** request) noexcept {
  if (count != 1 || !comm || !tags || !memories || !*memories) [[unlikely]]
    return receive_in_full(comm, count, data, sizes, tags, memories, profiles, request);
  return is_marked(request) ? receive_one<&Engine::receive_into_ring>(comm, data, sizes, tags,
                                                                      memories, profiles, request)
                            : receive_one<&Engine::receive_plainly>(comm, data, sizes, tags,
                                                                    memories, profiles, request);
}
template abi::Result irecv(void*, int, void**, int*, int*, void**, void**, void**) noexcept;
template abi::Result irecv(void*, int, void**, std::size_t*, int*, void**, void**, void**) noexcept;

// NCCL's other arguments are of no use: its request may have been reused, and its count is that of
// the operation's latest receive.
abi::Result irecv_consumed(void* comm, int /*count*/, void* /*request*/) noexcept {
  if (comm && !Opaque<Comm>::unwrap(comm)->count_consumed()) return abi::Result::success;
  return consumed_in_full(comm);
}

abi::Result iflush(void* comm, int count, void** data, int* sizes, void** memories,
                   void** request) noexcept {
  *request = nullptr;  // A null request tells NCCL that the flush is already done.
  return at_boundary("iflush", [&]() -> Result<> {
    auto& receiver = required<Comm>(comm, "comm");
    if (!receiver.lease().device.reaches_gpu()) return {};
    return give(
        request,
        receiver.flush(BufferList(receiver, count, data, sizes, nullptr, memories).buffers()));
  });
}

[[gnu::flatten]] abi::Result test(void* request, int* done, int* sizes) noexcept {
  const auto seen =
      request ? Comm::test_fast(*Opaque<Request>::unwrap(request), sizes) : std::nullopt;
  if (!seen) return test_in_full(request, done, sizes);
  *done = *seen;
  return abi::Result::success;
}

}  // namespace weft::plugin::api
