// A loaded and initialised plugin, and owners for the objects that the plugin creates.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "tool/bench/gpu.h"
#include "tool/bench/job.h"
#include "tool/loader/plugin.h"

namespace weft::bench {

// Returns the path of the libnccl-net-weft.so that was built or installed with this program. Throws
// UsageError if there is none.
std::string find_own_plugin();

[[noreturn]] void throw_failure(const char* call, abi::Result result, int peer);

// Throws if the plugin's `call` failed. `peer` is the rank that the call concerned, or -1 for none.
inline void require(const char* call, abi::Result result, int peer = -1) {
  if (result != abi::Result::success) throw_failure(call, result, peer);
}

// Reports a failed call on standard error. Destructors use this in place of require(), since they
// cannot throw.
void print_if_failed(const char* call, abi::Result result);

// A deleter that releases an object through the plugin. `call` names the plugin's function in
// errors.
template <class T>
struct Releaser {
  loader::Plugin* plugin = nullptr;
  abi::Result (loader::Plugin::*release)(T*) = nullptr;
  const char* call = nullptr;

  void operator()(T* object) const;
};
template <class T>
using Owned = std::unique_ptr<T, Releaser<T>>;

// The plugin and its context. Declare a Net first, and then comms, buffers and registrations, so
// that they are destroyed in NCCL's order: memory is deregistered, the comms are closed, and the
// plugin is finalized last.
class Net {
 public:
  explicit Net(Job& job);

  loader::Plugin& plugin() const { return *plugin_; }
  loader::Context* context() const { return context_.get(); }
  const TransportInfo& transport() const { return transport_; }
  // Returns the GPU that holds the buffers, or null if they are in host memory.
  const Gpu* gpu() const { return gpu_ ? &*gpu_ : nullptr; }
  bool uses_dma_buf() const { return uses_dma_buf_; }

 private:
  std::optional<Gpu> gpu_;
  bool uses_dma_buf_ = false;
  std::unique_ptr<loader::Plugin> plugin_;
  Owned<loader::Context> context_;
  TransportInfo transport_;
};

// Keeps `bytes` registered with a comm for as long as the object lives.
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
