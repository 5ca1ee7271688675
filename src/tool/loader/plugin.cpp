// Adapts each version of NCCL's net table to the Plugin interface.
#include "tool/loader/plugin.h"

#include <algorithm>
#include <stdexcept>
#include <type_traits>

#include "tool/loader/library.h"

namespace weft::loader {
namespace {

using abi::Result;

// NCCL passes a profiler callback and profiler handles even when no profiler is loaded. The loader
// does so too, so that a benchmark includes what they cost the plugin.
Result without_a_profiler(void**, int, void*, std::int64_t, void*) { return Result::success; }

// The buffers of one grouped receive, as the parallel arrays that irecv and iflush take.
template <class Size>
struct Group {
  explicit Group(std::span<const ReceiveBuffer> buffers) : count(static_cast<int>(buffers.size())) {
    if (buffers.size() > kMaxGroup) throw std::length_error("too many buffers in one receive");
    for (std::size_t i = 0; i < buffers.size(); ++i) {
      data[i] = buffers[i].bytes.data();
      sizes[i] = static_cast<Size>(buffers[i].bytes.size());
      tags[i] = buffers[i].tag;
      memories[i] = buffers[i].memory;
    }
  }
  int count;
  void* data[kMaxGroup];
  Size sizes[kMaxGroup];
  int tags[kMaxGroup];
  void* memories[kMaxGroup];
};

template <int Version, class Table, class Properties>
class Versioned final : public Plugin {
  using Size = std::conditional_t<(Version >= 9), std::size_t, int>;
  using RegistrationSize = std::conditional_t<(Version >= 8), std::size_t, int>;

 public:
  Versioned(Library library, const void* table)
      : library_(std::move(library)), net_(*static_cast<const Table*>(table)) {}

  int version() const override { return Version; }
  const char* name() const override { return net_.name; }

  Result init_for([[maybe_unused]] std::uint64_t communicator, Context*& context,
                  abi::Logger log) override {
    if constexpr (Version >= 11) {
      return net_.init(Out(context), communicator, &config_, log, without_a_profiler);
    } else {
      context = nullptr;
      if constexpr (Version == 10) {
        return net_.init(log, without_a_profiler);
      } else {
        return net_.init(log);
      }
    }
  }

  Result finalize([[maybe_unused]] Context* context) override {
    if constexpr (Version >= 11) return net_.finalize(context);
    return Result::success;
  }

  Result devices(int& count) override { return net_.devices(&count); }

  Result properties(int device, abi::PropertiesV12& out) override {
    Properties in{};
    const Result result = net_.getProperties(device, &in);
    out = {.name = in.name,
           .pciPath = in.pciPath,
           .guid = in.guid,
           .ptrSupport = in.ptrSupport,
           .speed = in.speed,
           .port = in.port,
           .latency = in.latency,
           .maxComms = in.maxComms,
           .maxRecvs = in.maxRecvs};
    if constexpr (Version >= 7) {
      out.netDeviceType = in.netDeviceType;
      out.netDeviceVersion = in.netDeviceVersion;
    }
    if constexpr (Version >= 8) out.regIsGlobal = in.regIsGlobal;
    if constexpr (Version >= 9) {
      out.forceFlush = in.forceFlush;
      out.vProps.ndevs = in.vProps.ndevs;
      std::ranges::copy(in.vProps.devs, out.vProps.devs);
      out.maxP2pBytes = in.maxP2pBytes;
      out.maxCollBytes = in.maxCollBytes;
    }
    if constexpr (Version >= 11) out.maxMultiRequestSize = in.maxMultiRequestSize;
    if constexpr (Version >= 12) out = in;
    return result;
  }

  Result listen([[maybe_unused]] Context* context, int device, Handle& handle,
                Listener*& listener) override {
    if constexpr (Version >= 11) {
      return net_.listen(context, device, handle.data(), Out(listener));
    } else {
      return net_.listen(device, handle.data(), Out(listener));
    }
  }

  Result connect([[maybe_unused]] Context* context, int device, Handle& handle,
                 Comm*& comm) override {
    [[maybe_unused]] abi::DeviceHandle* offload = nullptr;
    if constexpr (Version >= 11) {
      return net_.connect(context, device, handle.data(), Out(comm), &offload);
    } else if constexpr (Version == 10) {
      return net_.connect(device, &config_, handle.data(), Out(comm), &offload);
    } else if constexpr (Version >= 7) {
      return net_.connect(device, handle.data(), Out(comm), &offload);
    } else {
      return net_.connect(device, handle.data(), Out(comm));
    }
  }

  Result accept(Listener* listener, Comm*& comm) override {
    if constexpr (Version >= 7) {
      abi::DeviceHandle* offload = nullptr;
      return net_.accept(listener, Out(comm), &offload);
    } else {
      return net_.accept(listener, Out(comm));
    }
  }

  Result close_listen(Listener* listener) override { return net_.closeListen(listener); }
  Result close_send(Comm* comm) override { return net_.closeSend(comm); }
  Result close_recv(Comm* comm) override { return net_.closeRecv(comm); }

  Result reg_mr(Comm* comm, std::span<std::byte> bytes, int type, Memory*& memory) override {
    return net_.regMr(comm, bytes.data(), static_cast<RegistrationSize>(bytes.size()), type,
                      Out(memory));
  }

  bool has_reg_mr_dma_buf() const override { return net_.regMrDmaBuf != nullptr; }

  Result reg_mr_dma_buf(Comm* comm, std::span<std::byte> bytes, int type, std::uint64_t offset,
                        int descriptor, Memory*& memory) override {
    return net_.regMrDmaBuf(comm, bytes.data(), bytes.size(), type, offset, descriptor,
                            Out(memory));
  }

  Result dereg_mr(Comm* comm, Memory* memory) override { return net_.deregMr(comm, memory); }

  Result isend(Comm* comm, std::span<std::byte> bytes, int tag, Memory* memory,
               Request*& request) override {
    const auto size = static_cast<Size>(bytes.size());
    if constexpr (Version >= 10) {
      return net_.isend(comm, bytes.data(), size, tag, memory, this, Out(request));
    } else {
      return net_.isend(comm, bytes.data(), size, tag, memory, Out(request));
    }
  }

  Result irecv(Comm* comm, std::span<const ReceiveBuffer> buffers, Request*& request) override {
    Group<Size> group(buffers);
    if constexpr (Version >= 10) {
      void* profiles[kMaxGroup];
      std::ranges::fill(profiles, this);
      return net_.irecv(comm, group.count, group.data, group.sizes, group.tags, group.memories,
                        profiles, Out(request));
    } else {
      return net_.irecv(comm, group.count, group.data, group.sizes, group.tags, group.memories,
                        Out(request));
    }
  }

  Result iflush(Comm* comm, std::span<const ReceiveBuffer> buffers, Request*& request) override {
    Group<int> group(buffers);
    return net_.iflush(comm, group.count, group.data, group.sizes, group.memories, Out(request));
  }

  Result test(Request* request, int& done, int* sizes) override {
    return net_.test(request, &done, sizes);
  }

 private:
  Library library_;
  const Table& net_;
  abi::CommConfig config_{abi::kUndefinedTrafficClass};
};

template <int Version, class Table, class Properties>
std::unique_ptr<Plugin> adapt(Library library, const void* table) {
  return std::make_unique<Versioned<Version, Table, Properties>>(std::move(library), table);
}

constexpr std::array kAdapters{
    adapt<6, abi::NetV6, abi::PropertiesV6>,    adapt<7, abi::NetV7, abi::PropertiesV7>,
    adapt<8, abi::NetV8, abi::PropertiesV8>,    adapt<9, abi::NetV9, abi::PropertiesV9>,
    adapt<10, abi::NetV10, abi::PropertiesV10>, adapt<11, abi::NetV11, abi::PropertiesV11>,
    adapt<12, abi::NetV12, abi::PropertiesV12>};
static_assert(kAdapters.size() == abi::kNewestNet - abi::kOldestNet + 1);

}  // namespace

std::unique_ptr<Plugin> Plugin::load(const std::string& path, std::optional<int> version) {
  Library library = open_library(path);
  for (int candidate = abi::kNewestNet; candidate >= abi::kOldestNet; --candidate) {
    if (version && candidate != *version) continue;
    const std::string symbol = formatted("ncclNetPlugin_v{}", candidate);
    if (const void* table = dlsym(library.get(), symbol.c_str())) {
      return kAdapters[candidate - abi::kOldestNet](std::move(library), table);
    }
  }
  throw std::runtime_error(
      version ? formatted("{} does not export ncclNetPlugin_v{}", path, *version)
              : formatted("{} is not an NCCL net plugin: it exports no ncclNetPlugin_v{} to _v{}",
                          path, abi::kOldestNet, abi::kNewestNet));
}

const char* name_of(Result result) {
  constexpr std::array names{"ncclSuccess",       "ncclUnhandledCudaError", "ncclSystemError",
                             "ncclInternalError", "ncclInvalidArgument",    "ncclInvalidUsage",
                             "ncclRemoteError",   "ncclInProgress"};
  const auto index = static_cast<std::size_t>(result);
  return index < names.size() ? names[index] : "an unknown result";
}

}  // namespace weft::loader
