// NCCL's side of the plugin ABI: loads any net plugin and hides which version it speaks.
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

// What a plugin hands out. Distinct types, so that one cannot be passed for another.
struct Context;
struct Listener;
struct Comm;
struct Memory;
struct Request;

inline constexpr std::size_t kMaxGroup = 8;

struct ReceiveBuffer {
  std::span<std::byte> bytes;
  int tag = 0;
  Memory* memory = nullptr;
};

// Each call returns what the plugin returned. Outputs reach the plugin holding what the caller
// left in them, as NCCL's do.
class Plugin {
 public:
  // Opens the table of `version`, or else the newest. Throws std::runtime_error.
  static std::unique_ptr<Plugin> load(const std::string& path, std::optional<int> version = {});

  virtual ~Plugin() = default;  // Unloads the library.

  virtual int version() const = 0;
  virtual const char* name() const = 0;

  // Before v11 the context is null and finalize does nothing.
  virtual abi::Result init(Context*& context, abi::Logger log) = 0;
  virtual abi::Result finalize(Context* context) = 0;
  virtual abi::Result devices(int& count) = 0;
  // Fields that the version lacks are zero.
  virtual abi::Result properties(int device, abi::PropertiesV12& properties) = 0;

  virtual abi::Result listen(Context* context, int device, Handle& handle, Listener*& listener) = 0;
  virtual abi::Result connect(Context* context, int device, Handle& handle, Comm*& comm) = 0;
  virtual abi::Result accept(Listener* listener, Comm*& comm) = 0;
  virtual abi::Result close_listen(Listener* listener) = 0;
  virtual abi::Result close_send(Comm* comm) = 0;
  virtual abi::Result close_recv(Comm* comm) = 0;

  virtual abi::Result reg_mr(Comm* comm, std::span<std::byte> bytes, int type, Memory*& memory) = 0;
  // The table's entry may be null, whatever the properties say.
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

// "ncclRemoteError", and so on.
const char* name_of(abi::Result result);

}  // namespace weft::loader
