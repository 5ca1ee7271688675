// Checks the arguments of NCCL's RMA and GIN calls, and passes them on to RmaComm.
#include "plugin/api/one_sided.h"

#include "plugin/api/arguments.h"
#include "plugin/api/control_calls.h"
#include "plugin/api/entry_points.h"
#include "plugin/process.h"
#include "plugin/rma_comm.h"

namespace weft::plugin::api::one_sided {
namespace {

using Action = wire::Effect::Action;

rma::Access access_of(Place place) {
  return {Opaque<rma::Window>::unwrap(place.window), place.offset};
}

wire::Effect effect_of(const Signal& signal) {
  if (signal.operation != abi::kSignalIncrement && signal.operation != abi::kSignalAdd) {
    throw SetupError(Blame::caller, formatted("a signal has the operation {}", signal.operation),
                     "pass 1 to increment, or 2 to add");
  }
  return {.action = Action::signal,
          .offset = signal.word.offset,
          .value = signal.operation == abi::kSignalAdd ? signal.value : 1};
}

}  // namespace

abi::Result init(void** context, std::uint64_t comm_id, abi::Logger logger) noexcept {
  use_logger(logger);
  *context = nullptr;
  return setup_call("RMA init", [&]() -> Result<> {
    Context* opened = process::open_one_sided_context(comm_id);
    if (!opened) return tl::unexpected(Blame::usage);
    return give<Context>(context, opened);
  });
}

abi::Result properties(int device, abi::PropertiesV12* properties) noexcept {
  const abi::Result result = api::properties(device, properties);
  // ptrSupport must stay as the net device has it, because NCCL keeps one record for both and reads
  // this one first.
  if (result == abi::Result::success) properties->netDeviceType = abi::kNetDeviceGinProxy;
  return result;
}

abi::Result listen(void* context, int device, void* handle, void** listener) noexcept {
  *listener = nullptr;
  return setup_call("RMA listen", [&] {
    // NCCL 2.29.7 calls init only for its first communicator, so later ones come without a context.
    Context& owner =
        context ? *Opaque<Context>::unwrap(context) : process::shared_one_sided_context();
    if (const Device& chosen = owner.runtime().device(device); chosen.nic(0).mode.tagged) {
      throw SetupError(Blame::usage, formatted("{} has no remote writes", chosen.facts().name),
                       "leave it out with WEFT_RAILS, or set WEFT_RMA=no");
    }
    return give<Listener>(listener, &owner.listen(device, handle_bytes(handle), true));
  });
}

abi::Result connect(void** handles, int ranks, int rank, void* listener, void** team) noexcept {
  *team = nullptr;
  return setup_call("RMA connect", [&] {
    if (rank < 0 || rank >= ranks || std::cmp_greater(ranks, kMaxConnections)) {
      throw SetupError(Blame::usage, formatted("this is rank {} of {}", rank, ranks),
                       formatted("make groups of 1 to {} ranks", kMaxConnections));
    }
    if (!handles) refuse_null("list of handles");
    std::vector<RmaComm::Handle> all;
    for (void* handle : std::span(handles, ranks)) all.emplace_back(handle_bytes(handle));
    return give(team, RmaComm::connect(required<Listener>(listener, "listener"), all, rank));
  });
}

abi::Result close(void* team) noexcept {
  return teardown_call("closeColl", [&] {
    if (RmaComm* open = Opaque<RmaComm>::unwrap(team)) open->lease().context.close(*open);
  });
}

abi::Result register_window(void* team, void* data, std::size_t size, int type,
                            std::uint64_t offset, int descriptor, std::uint64_t /*flags*/,
                            void** window) noexcept {
  *window = nullptr;
  return setup_call("regMrSym", [&] {
    auto& comm = required<RmaComm>(team, "collComm");
    const auto kind = [&] {
      return memory_kind(comm.lease().device, data, size, type, offset, descriptor);
    };
    // The flag for strict ordering is ignored, because every window applies signals in order.
    return give(window, comm.register_window(bytes_of(data, size), kind));
  });
}

abi::Result deregister_window(void* team, void* window) noexcept {
  return teardown_call("deregMrSym", [&] {
    if (team && window)
      Opaque<RmaComm>::unwrap(team)->deregister_window(*Opaque<rma::Window>::unwrap(window));
  });
}

abi::Result put(void* team, Place from, Place to, std::size_t size, std::uint32_t rank,
                const Signal* signal, void** request) noexcept {
  *request = nullptr;
  return at_boundary("iput", [&] {
    return give(request, required<RmaComm>(team, "context")
                             .put(rank, access_of(from), access_of(to), size,
                                  signal ? access_of(signal->word).window : nullptr,
                                  signal ? effect_of(*signal) : wire::Effect{}));
  });
}

abi::Result get(void* team, Place from, Place to, std::size_t size, std::uint32_t rank,
                void** request) noexcept {
  *request = nullptr;
  return at_boundary("iget", [&] {
    return give(request,
                required<RmaComm>(team, "context").get(rank, access_of(from), access_of(to), size));
  });
}

abi::Result flush(void* team, void** request) noexcept {
  *request = nullptr;  // A null request tells NCCL that the flush is already done.
  return at_boundary("iflush", [&]() -> Result<> {
    required<RmaComm>(team, "context").flush();
    return {};
  });
}

abi::Result test(void* team, void* request, int* done) noexcept {
  *done = 0;
  return at_boundary("test", [&] {
    return required<RmaComm>(team, "collComm")
        .test(required<rma::RmaOp>(request, "request"))
        .map([&](bool finished) { *done = finished; });
  });
}

abi::Result progress(void* team) noexcept {
  return at_boundary("rmaProgress", [&] { return required<RmaComm>(team, "context").progress(); });
}

abi::Result last_error(void* team, bool* failed) noexcept {
  return at_boundary("queryLastError", [&]() -> Result<> {
    // As `team`, NCCL 2.30.3 and 2.30.4 pass a record of their own, whose first member points to
    // our RmaComm. An RmaComm's first member points to the RmaComm itself, so reading that member
    // works for every release.
    *failed = required<RmaComm::Start>(team, "context").team->failed();
    return {};
  });
}

}  // namespace weft::plugin::api::one_sided
