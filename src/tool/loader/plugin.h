// Loads any net plugin and calls it as NCCL does, through one interface that hides which ABI
// version the plugin has.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "nccl/abi.h"

namespace weft::loader {

using Handle = std::array<std::byte, abi::kHandleSize>;

// The opaque handles that a plugin returns. They are void* in the ABI, and distinct types here so
// that one cannot be passed for another.
struct Context;
struct Listener;
struct Comm;
struct Memory;
struct Request;

// The most buffers that NCCL puts in one grouped receive.
inline constexpr std::size_t kMaxGroup = 8;

struct ReceiveBuffer {
  std::span<std::byte> bytes;
  int tag = 0;
  Memory* memory = nullptr;
};

// One loaded net table. Each method returns the plugin's own result. Except in properties(), an
// output parameter is not cleared first: as under NCCL, the plugin sees whatever was left in it.
class Plugin {
 public:
  // Loads the library at `path`, and uses its table of `version`, or its newest table if no version
  // is given. Throws std::runtime_error if the library or the table is missing.
  static std::unique_ptr<Plugin> load(const std::string& path, std::optional<int> version = {});

  // Destroying the object unloads the plugin's library.
  virtual ~Plugin() = default;

  virtual int version() const = 0;
  virtual const char* name() const = 0;

  // The ABI has no context before v11, so there init() sets `context` to null and finalize() does
  // nothing.
  abi::Result init(Context*& context, abi::Logger log) { return init_for(0, context, log); }
  // Does the same for the communicator with that id, which only ABI v11 and later pass on.
  virtual abi::Result init_for(std::uint64_t communicator, Context*& context, abi::Logger log) = 0;
  virtual abi::Result finalize(Context* context) = 0;
  virtual abi::Result devices(int& count) = 0;
  // The fields of `properties` that the loaded version lacks are set to zero.
  virtual abi::Result properties(int device, abi::PropertiesV12& properties) = 0;

  virtual abi::Result listen(Context* context, int device, Handle& handle, Listener*& listener) = 0;
  virtual abi::Result connect(Context* context, int device, Handle& handle, Comm*& comm) = 0;
  virtual abi::Result accept(Listener* listener, Comm*& comm) = 0;
  virtual abi::Result close_listen(Listener* listener) = 0;
  virtual abi::Result close_send(Comm* comm) = 0;
  virtual abi::Result close_recv(Comm* comm) = 0;

  virtual abi::Result reg_mr(Comm* comm, std::span<std::byte> bytes, int type, Memory*& memory) = 0;
  // Returns whether the table has regMrDmaBuf, which may be null even if the device's properties
  // offer DMA-BUF.
  virtual bool has_reg_mr_dma_buf() const = 0;
  virtual abi::Result reg_mr_dma_buf(Comm* comm, std::span<std::byte> bytes, int type,
                                     std::uint64_t offset, int descriptor, Memory*& memory) = 0;
  virtual abi::Result dereg_mr(Comm* comm, Memory* memory) = 0;

  virtual abi::Result isend(Comm* comm, std::span<std::byte> bytes, int tag, Memory* memory,
                            Request*& request) = 0;
  // irecv and iflush take at most kMaxGroup buffers.
  virtual abi::Result irecv(Comm* comm, std::span<const ReceiveBuffer> buffers,
                            Request*& request) = 0;
  virtual abi::Result iflush(Comm* comm, std::span<const ReceiveBuffer> buffers,
                             Request*& request) = 0;
  virtual abi::Result test(Request* request, int& done, int* sizes) = 0;
};

// Returns NCCL's name for `result`, such as "ncclRemoteError".
const char* name_of(abi::Result result);

}  // namespace weft::loader
