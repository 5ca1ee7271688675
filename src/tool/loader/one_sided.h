// NCCL's side of the GIN and RMA ABIs, for one group. Versions 11 and 12 are GIN's, 13 is the same
// in both, and the rest are RMA's.
#pragma once

#include "nccl/abi_rma.h"
#include "tool/loader/plugin.h"

namespace weft::loader {

struct Window;

struct Place {
  Window* window = nullptr;
  std::uint64_t offset = 0;
};

struct Signal {
  Place word;
  std::uint32_t operation = abi::kSignalIncrement;
  std::uint64_t value = 0;
  bool strong = true;  // Before v14 every signal is.
};

// Each call returns what the plugin returned. They are listed in NCCL's order.
class OneSided {
 public:
  // Opens the table of `version`, or else the newest. Throws std::runtime_error.
  static std::unique_ptr<OneSided> load(const std::string& path, std::optional<int> version = {});

  virtual ~OneSided() = default;  // Unloads the library.

  virtual int version() const = 0;
  virtual const char* name() const = 0;

  virtual abi::Result init(abi::Logger log) = 0;
  virtual abi::Result devices(int& count) = 0;
  // Gives the name, ptrSupport, maxRecvs and netDeviceType.
  virtual abi::Result properties(int device, abi::PropertiesV12& properties) = 0;
  virtual abi::Result listen(int device, Handle& handle) = 0;
  // Waits for every rank, and then closes the listener.
  virtual abi::Result connect(std::span<Handle> handles, int rank) = 0;
  virtual abi::Result create_context() = 0;
  virtual abi::Result register_window(std::span<std::byte> bytes, int type, std::uint64_t flags,
                                      Window*& window) = 0;

  virtual abi::Result put(Place from, Place to, std::size_t size, std::uint32_t rank,
                          const Signal* signal, Request*& request) = 0;
  // These two need v13.
  virtual abi::Result get(Place from, Place to, std::size_t size, std::uint32_t rank,
                          Request*& request) = 0;
  virtual abi::Result flush(Window* window, std::uint32_t rank, Request*& request) = 0;
  virtual abi::Result test(Request* request, int& done) = 0;
  virtual abi::Result progress() = 0;
  virtual abi::Result last_error(bool& failed) = 0;

  virtual abi::Result destroy_context() = 0;
  virtual abi::Result deregister_window(Window* window) = 0;
  virtual abi::Result close() = 0;
  virtual abi::Result finalize() = 0;
};

}  // namespace weft::loader
