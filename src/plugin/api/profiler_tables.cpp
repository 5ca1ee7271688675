// The exported tables of Weft's profiler plugin, which records the collectives that each rank
// enters. It asks NCCL for no event of the proxy thread, and so adds no call to the data path.
#include "plugin/api/profiler_tables.h"

#include <utility>

#include "common/text.h"
#include "diagnosis/communicators.h"
#include "nccl/abi_profiler.h"

namespace weft::plugin::api {
namespace {
namespace profiling {

using abi::Result;
using diagnosis::Communicator;
using diagnosis::Communicators;

constexpr int kLaunches = abi::kProfileColl | abi::kProfileP2p;

// NCCL loads a profiler late in a communicator's set-up, but drops a reference to it even for one
// that has failed earlier. It then stops calling the profiler while other communicators live. Such
// a communicator shows by being finalized with no context, or from 2.28 by being finalized only in
// the net plugin, which this flag tells.
thread_local bool has_just_finalized = false;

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
  // With this variable, NCCL 2.26 reports only the launches that use the network.
  ignoring_exceptions([] {
    if (const std::string blocking = environment("CUDA_LAUNCH_BLOCKING");
        !blocking.empty() && blocking != "0")
      Communicators::own().distrust_counts();
  });
  return open(context, mask, kLaunches);
}

Result init_v4(void** context, int* mask, const char*, std::uint64_t id, int, int ranks, int rank,
               abi::Logger) noexcept {
  return open_named(context, mask, kLaunches, id, rank, ranks);
}

Result init_v5(void** context, std::uint64_t id, int* mask, const char*, int, int ranks, int rank,
               abi::Logger) noexcept {
  return open_named(context, mask, abi::kProfileCollApi | abi::kProfileP2pApi, id, rank, ranks);
}

Result finalize(void* context) noexcept {
  has_just_finalized = true;
  return ignoring_exceptions([&] {
    if (!context) return Communicators::own().distrust_counts();
    Communicators::own().close(*static_cast<Communicator*>(context));
  });
}

template <class Descr>
Result start_launch(void* context, void** event, Descr* descr) noexcept {
  // NCCL reports a launch only if the event of its group has a handle.
  const bool is_launch = (descr->type & kLaunches) != 0;
  *event = is_launch ? nullptr : context;
  if (!context || !is_launch) return Result::success;
  Communicators::own().note_call(descr->type == abi::kProfileP2p);
  if (descr->type == abi::kProfileP2p) return Result::success;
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
  if (context && descr->type == abi::kProfileP2pApi) Communicators::own().note_call(true);
  if (context && descr->type == abi::kProfileCollApi) {
    Communicators::own().note_call(false);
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

void note_net_finalize() {
  if (!std::exchange(profiling::has_just_finalized, false))
    diagnosis::Communicators::own().distrust_counts();
}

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
