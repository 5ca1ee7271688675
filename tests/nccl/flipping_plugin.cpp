// Weft's v6 table, except that one bit of one large message is flipped on arrival.
#include <dlfcn.h>

#include <map>

#include "nccl/abi.h"

namespace {

using weft::abi::NetV6;
using weft::abi::Result;

const NetV6& real() {
  static const auto* table =
      static_cast<const NetV6*>(dlsym(dlopen("libnccl-net-weft.so", RTLD_NOW), "ncclNetPlugin_v6"));
  return *table;
}

thread_local std::map<void*, unsigned char*> destinations;
thread_local bool flipped = false;

Result irecv(void* comm, int count, void** data, int* sizes, int* tags, void** memories,
             void** request) {
  const Result result = real().irecv(comm, count, data, sizes, tags, memories, request);
  if (*request) destinations[*request] = static_cast<unsigned char*>(data[0]);
  return result;
}

Result test(void* request, int* done, int* sizes) {
  const Result result = real().test(request, done, sizes);
  if (!*done) return result;
  if (const auto receive = destinations.extract(request); receive && !flipped && sizes[0] > 5000) {
    receive.mapped()[5000] ^= 1;
    flipped = true;
  }
  return result;
}

NetV6 wrap() noexcept {
  NetV6 table = real();
  table.irecv = irecv;
  table.test = test;
  return table;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const NetV6 ncclNetPlugin_v6 = wrap();
