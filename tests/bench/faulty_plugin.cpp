// A net plugin that passes calls on to Weft's, and adds the fault that the variable FAULT names:
//   flip       one bit of each message is flipped on arrival
//   short      each message is reported a byte short
//   busy       every other isend and irecv returns a null request
//   error      isend fails
//   stall      no request ever finishes
//   block      connect never returns
//   unflushed  iflush does nothing
// `flip` and `short` affect only the first message of a receive, and only if it has 4 bytes or
// more.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <string_view>

#include "nccl/abi.h"

namespace {

using weft::abi::NetV12;
using weft::abi::Result;

const NetV12& real() {
  static const auto* table = static_cast<const NetV12*>(
      dlsym(dlopen("./libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v12"));
  return *table;
}

bool has_fault(std::string_view name) {
  const char* fault = std::getenv("FAULT");
  return fault != nullptr && name == fault;
}

bool refuses(unsigned& calls) { return has_fault("busy") && ++calls % 2 == 1; }

// The first buffer of each receive in flight, by request, so that test() can corrupt it on arrival.
std::map<void*, unsigned char*> destinations;

Result isend(void* comm, void* data, std::size_t size, int tag, void* memory, void* profile,
             void** request) {
  static unsigned calls = 0;
  *request = nullptr;
  if (has_fault("error")) return Result::system_error;
  if (refuses(calls)) return Result::success;
  return real().isend(comm, data, size, tag, memory, profile, request);
}

Result irecv(void* comm, int count, void** data, std::size_t* sizes, int* tags, void** memories,
             void** profiles, void** request) {
  static unsigned calls = 0;
  *request = nullptr;
  if (refuses(calls)) return Result::success;
  const Result result = real().irecv(comm, count, data, sizes, tags, memories, profiles, request);
  if (*request != nullptr) destinations[*request] = static_cast<unsigned char*>(data[0]);
  return result;
}

Result test(void* request, int* done, int* sizes) {
  *done = 0;
  if (has_fault("stall")) return Result::success;
  const Result result = real().test(request, done, sizes);
  if (*done == 0) return result;
  if (const auto receive = destinations.extract(request); receive && sizes[0] >= 4) {
    // The flipped bit is high in the mantissa of the message's first float, so that the additions
    // of an all-reduce cannot round the error away.
    if (has_fault("flip")) receive.mapped()[2] ^= 0x40;
    if (has_fault("short")) --sizes[0];
  }
  return result;
}

Result connect(void* context, int device, void* handle, void** comm,
               weft::abi::DeviceHandle** offload) {
  while (has_fault("block")) pause();
  return real().connect(context, device, handle, comm, offload);
}

Result skip_flush(void*, int, void**, int*, void**, void** request) {
  *request = nullptr;
  return Result::success;
}

NetV12 wrap() noexcept {
  NetV12 table = real();
  table.name = "Faulty";
  table.connect = connect;
  table.isend = isend;
  table.irecv = irecv;
  table.test = test;
  if (has_fault("unflushed")) table.iflush = skip_flush;
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const NetV12 ncclNetPlugin_v12 = wrap();
