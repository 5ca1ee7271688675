// The exported tables of Weft's profiler plugin, which records the collectives that each rank
// enters. It asks NCCL for no event of the proxy thread, and so adds no call to the data path.
#include "diagnosis/communicators.h"
#include "nccl/abi_profiler.h"

namespace weft::plugin::api {
namespace {
namespace profiling {

using abi::Result;
using diagnosis::Communicator;
using diagnosis::Communicators;

// NCCL ignores a profiler's errors, except that it goes on without the profiler if init fails.
Result ignoring_exceptions(auto body) noexcept try {
  body();
  return Result::success;
} catch (const std::exception&) {
  return Result::system_error;
}

Result open(void** context, int* mask, int events) noexcept {
  *context = nullptr;
  *mask = events;
  return ignoring_exceptions([&] { *context = &Communicators::own().open(); });
}

Result open_named(void** context, int* mask, int events, std::uint64_t id, int rank,
                  int ranks) noexcept {
  const Result result = open(context, mask, events);
  if (*context) static_cast<Communicator*>(*context)->name(id, rank, ranks);
  return result;
}

Result init_v3(void** context, int* mask) noexcept {
  return open(context, mask, abi::kProfileColl);
}

Result init_v4(void** context, int* mask, const char*, std::uint64_t id, int, int ranks, int rank,
               abi::Logger) noexcept {
  return open_named(context, mask, abi::kProfileColl, id, rank, ranks);
}

Result init_v5(void** context, std::uint64_t id, int* mask, const char*, int, int ranks, int rank,
               abi::Logger) noexcept {
  return open_named(context, mask, abi::kProfileCollApi, id, rank, ranks);
}

Result finalize(void* context) noexcept {
  if (context) Communicators::own().close(*static_cast<Communicator*>(context));
  return Result::success;
}

template <class Descr>
Result start_launch(void* context, void** event, Descr* descr) noexcept {
  // NCCL reports a launch only if the event of its group has a handle.
  *event = descr->type == abi::kProfileColl ? nullptr : context;
  if (!context || descr->type != abi::kProfileColl) return Result::success;
  auto& communicator = *static_cast<Communicator*>(context);
  if constexpr (std::is_same_v<Descr, abi::EventDescrV3>)
    communicator.name(descr->commHash, descr->rank, 0);
  const abi::CollLaunch& coll = descr->coll;
  return ignoring_exceptions([&] {
    communicator.launch({coll.func, coll.datatype, coll.count, coll.root}, coll.seqNumber,
                        std::chrono::steady_clock::now());
  });
}

Result start_call(void* context, void** event, abi::EventDescrV5* descr) noexcept {
  *event = nullptr;
  if (context && descr->type == abi::kProfileCollApi) {
    static_cast<Communicator*>(context)->enter(
        {descr->func, descr->datatype, descr->count, descr->root},
        std::chrono::steady_clock::now());
  }
  return Result::success;
}

Result stop(void*) noexcept { return Result::success; }
Result record(void*, int, void*) noexcept { return Result::success; }

}  // namespace profiling
}  // namespace

extern "C" {
[[gnu::visibility("default")]] constinit abi::ProfilerV3 ncclProfiler_v3{
    "Weft",          profiling::init_v3, profiling::start_launch,
    profiling::stop, profiling::record,  profiling::finalize};
[[gnu::visibility("default")]] constinit abi::ProfilerV4 ncclProfiler_v4{
    "Weft",          profiling::init_v4, profiling::start_launch,
    profiling::stop, profiling::record,  profiling::finalize};
[[gnu::visibility("default")]] constinit abi::ProfilerV5 ncclProfiler_v5{
    "Weft",          profiling::init_v5, profiling::start_call,
    profiling::stop, profiling::record,  profiling::finalize};
}

}  // namespace weft::plugin::api
