// Adapts each version of NCCL's GIN and RMA tables to the OneSided interface.
#include "tool/loader/one_sided.h"

#include <vector>

#include "tool/loader/library.h"

namespace weft::loader {
namespace {

using abi::Result;

// NCCL can ask a plugin for several GIN contexts, and names one by its index in each operation. The
// loader asks for one.
constexpr int kContextIndex = 0, kContextCount = 1;
constexpr int kQueueDepth = 256;
constexpr std::uint32_t kNoHints = 0;

template <int Version, class Table>
class VersionedOneSided final : public OneSided {
 public:
  VersionedOneSided(Library library, const void* table)
      : library_(std::move(library)), rma_(*static_cast<const Table*>(table)) {}

  int version() const override { return Version; }
  const char* name() const override { return rma_.name; }

  Result init(abi::Logger log) override { return rma_.init(&plugin_, 0, log); }
  Result devices(int& count) override { return rma_.devices(&count); }

  Result properties(int device, abi::PropertiesV12& out) override {
    std::conditional_t<(Version >= 13), abi::PropertiesV12, abi::PropertiesV11> in{};
    const Result result = rma_.getProperties(device, &in);
    out = {.name = in.name,
           .ptrSupport = in.ptrSupport,
           .maxRecvs = in.maxRecvs,
           .netDeviceType = in.netDeviceType};
    return result;
  }

  Result listen(int device, Handle& handle) override {
    return rma_.listen(plugin_, device, handle.data(), &listener_);
  }

  Result connect(std::span<Handle> handles, int rank) override {
    std::vector<void*> all;
    for (Handle& handle : handles) all.push_back(handle.data());
    const auto call = [&](auto... extra) {
      return rma_.connect(plugin_, all.data(), static_cast<int>(all.size()), rank, extra...,
                          listener_, &coll_comm_);
    };
    Result connected{};
    if constexpr (Version == 12) {
      connected = call(kContextCount, kQueueDepth);
    } else {
      connected = call();
    }
    const Result closed = rma_.closeListen(listener_);
    return connected == Result::success ? closed : connected;
  }

  // Before v13, NCCL's proxy does not ask the plugin for a context. Wherever a context is expected
  // it passes the comm that connect returned, so the loader does the same.
  Result create_context() override {
    if constexpr (Version >= 14) {
      abi::RmaConfigV14 config{kContextCount, abi::kUndefinedTrafficClass, 1};
      return rma_.createContext(coll_comm_, &config, &context_);
    } else if constexpr (Version == 13) {
      abi::GinConfigV13 config{0, 0, kContextCount, kQueueDepth, abi::kUndefinedTrafficClass};
      return rma_.createContext(coll_comm_, &config, &context_, nullptr);
    } else {
      context_ = coll_comm_;
      return Result::success;
    }
  }

  Result register_window(std::span<std::byte> bytes, int type, std::uint64_t flags,
                         Window*& window) override {
    if constexpr (Version >= 14) {
      return rma_.regMrSym(coll_comm_, bytes.data(), bytes.size(), type, flags, Out(window));
    } else {
      void* for_gpu = nullptr;
      return rma_.regMrSym(coll_comm_, bytes.data(), bytes.size(), type, flags, Out(window),
                           &for_gpu);
    }
  }

  Result put(Place from, Place to, std::size_t size, std::uint32_t rank, const Signal* signal,
             Request*& request) override {
    if (!signal) return post(rma_.iput, from, to, size, rank, request);
    const auto call = [&](auto... strong) {
      return post(rma_.iputSignal, from, to, size, rank, request, signal->word.offset,
                  signal->word.window, signal->value, signal->operation, strong...);
    };
    if constexpr (Version >= 14) {
      return call(signal->strong);
    } else {
      return call();
    }
  }

  Result get([[maybe_unused]] Place from, [[maybe_unused]] Place to,
             [[maybe_unused]] std::size_t size, [[maybe_unused]] std::uint32_t rank,
             [[maybe_unused]] Request*& request) override {
    if constexpr (Version >= 13) return post(rma_.iget, from, to, size, rank, request);
    throw std::logic_error("a get needs v13");
  }

  Result flush([[maybe_unused]] Window* window, [[maybe_unused]] std::uint32_t rank,
               [[maybe_unused]] Request*& request) override {
    if constexpr (Version >= 13)
      return rma_.iflush(context_, kContextIndex, window, rank, Out(request));
    throw std::logic_error("a flush needs v13");
  }

  Result test(Request* request, int& done) override {
    return rma_.test(coll_comm_, request, &done);
  }

  Result progress() override {
    if constexpr (Version >= 14) {
      return rma_.rmaProgress(context_);
    } else {
      return rma_.ginProgress(context_);
    }
  }

  Result last_error(bool& failed) override { return rma_.queryLastError(context_, &failed); }

  Result destroy_context() override {
    return Version >= 13 ? rma_.destroyContext(context_) : Result::success;
  }
  Result deregister_window(Window* window) override { return rma_.deregMrSym(coll_comm_, window); }
  Result close() override { return rma_.closeColl(coll_comm_); }
  Result finalize() override { return rma_.finalize(plugin_); }

 private:
  // Calls `call`, which is the table's iput, iputSignal or iget, with the argument list that it has
  // in this version of the ABI. `signal` holds the extra arguments of iputSignal, and is empty for
  // iput and iget.
  Result post(auto call, Place from, Place to, std::size_t size, std::uint32_t rank,
              Request*& request, auto... signal) {
    const auto rest = [&](auto start, auto... last) {
      return start(from.offset, from.window, size, to.offset, to.window, rank, signal..., last...);
    };
    const auto on_context = [&](auto... all) {
      return call(context_, kContextIndex, all..., Out(request));
    };
    const auto on_coll_comm = [&](auto... all) { return call(coll_comm_, all..., Out(request)); };
    if constexpr (Version >= 15) {
      return rest(on_context, kNoHints);
    } else if constexpr (Version >= 13) {
      return rest(on_context);
    } else if constexpr (Version == 12) {
      return rest(on_coll_comm, kContextIndex);
    } else {
      return rest(on_coll_comm);
    }
  }

  Library library_;
  const Table& rma_;
  void *plugin_ = nullptr, *listener_ = nullptr, *coll_comm_ = nullptr, *context_ = nullptr;
};

template <int Version, class Table>
std::unique_ptr<OneSided> adapt(Library library, const void* table) {
  return std::make_unique<VersionedOneSided<Version, Table>>(std::move(library), table);
}

constexpr std::array kOneSidedAdapters{adapt<11, abi::GinV11>, adapt<12, abi::GinV12>,
                                       adapt<13, abi::RmaV13>, adapt<14, abi::RmaV14>,
                                       adapt<15, abi::RmaV15>, adapt<16, abi::RmaV16>};
static_assert(kOneSidedAdapters.size() == abi::kNewestRma - abi::kOldestGin + 1);

}  // namespace

std::unique_ptr<OneSided> OneSided::load(const std::string& path, std::optional<int> version) {
  Library library = open_library(path);
  for (int candidate = abi::kNewestRma; candidate >= abi::kOldestGin; --candidate) {
    if (version && candidate != *version) continue;
    const auto find = [&](const char* kind) {
      return dlsym(library.get(), formatted("nccl{}Plugin_v{}", kind, candidate).c_str());
    };
    const void* table = find("Rma");
    if (!table && candidate <= abi::kOldestRma) table = find("Gin");
    if (table) return kOneSidedAdapters[candidate - abi::kOldestGin](std::move(library), table);
  }
  throw std::runtime_error(formatted("{} exports no RMA or GIN table{}", path,
                                     version ? formatted(" of version {}", *version) : ""));
}

}  // namespace weft::loader
