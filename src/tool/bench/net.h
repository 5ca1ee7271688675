// A loaded and initialised plugin, and owners for what it hands out.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tool/bench/gpu.h"
#include "tool/bench/job.h"
#include "tool/loader/plugin.h"

namespace weft::bench {

// The libnccl-net-weft.so that was built or installed with this program. Throws UsageError.
std::string find_own_plugin();

[[noreturn]] void throw_failure(const char* call, abi::Result result, int peer);

inline void require(const char* call, abi::Result result, int peer = -1) {
  if (result != abi::Result::success) throw_failure(call, result, peer);
}

// For destructors, which cannot throw.
void print_if_failed(const char* call, abi::Result result);

// Returns an object to the plugin.
template <class T>
struct Releaser {
  loader::Plugin* plugin = nullptr;
  abi::Result (loader::Plugin::*release)(T*) = nullptr;
  const char* call = nullptr;

  void operator()(T* object) const;
};
template <class T>
using Owned = std::unique_ptr<T, Releaser<T>>;

// Declare objects in this order, to get NCCL's teardown: Net, comms, buffers, registrations.
class Net {
 public:
  explicit Net(Job& job);

  loader::Plugin& plugin() const { return *plugin_; }
  loader::Context* context() const { return context_.get(); }
  const TransportInfo& transport() const { return transport_; }
  // Null if the buffers are in host memory.
  const Gpu* gpu() const { return gpu_ ? &*gpu_ : nullptr; }
  bool uses_dma_buf() const { return uses_dma_buf_; }

 private:
  std::optional<Gpu> gpu_;
  bool uses_dma_buf_ = false;
  std::unique_ptr<loader::Plugin> plugin_;
  Owned<loader::Context> context_;
  TransportInfo transport_;
};

class Registration {
 public:
  Registration(const Net& net, loader::Comm* comm, std::span<std::byte> bytes);
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;
  ~Registration();

  loader::Memory* memory() const { return memory_; }

 private:
  loader::Plugin& plugin_;
  loader::Comm* comm_;
  loader::Memory* memory_ = nullptr;
};

}  // namespace weft::bench
