// A network plugin that wraps Weft and flips one bit of every large message on arrival, to show
// that the checks notice corrupt data. Every release of NCCL accepts one of the three tables that
// it exports.
#include <dlfcn.h>

#include <map>
#include <tuple>

#include "nccl/abi.h"

namespace {

using weft::abi::Result;

// The offset in a message of the byte to corrupt. Shorter messages are left alone. In an array of
// floats this is the third byte of an element, which is significant enough that a sum does not
// round the change away.
constexpr int kFlippedByte = 5002;

template <class Table>
Table real;

thread_local std::map<void*, unsigned char*> destinations;

// Copies one of Weft's tables, and wraps its irecv and test. In every version, irecv takes the
// buffers as its third argument and the request as its last.
template <class Table>
Table wrap(const char* symbol) noexcept {
  real<Table> = *static_cast<const Table*>(dlsym(dlopen("libnccl-net-weft.so", RTLD_NOW), symbol));
  Table table = real<Table>;
  table.irecv = [](void* comm, int count, void** data, auto... rest) {
    const Result result = real<Table>.irecv(comm, count, data, rest...);
    void** request = std::get<sizeof...(rest) - 1>(std::tuple(rest...));
    if (*request) destinations[*request] = static_cast<unsigned char*>(data[0]);
    return result;
  };
  table.test = [](void* request, int* done, int* sizes) {
    const Result result = real<Table>.test(request, done, sizes);
    if (!*done) return result;
    if (const auto receive = destinations.extract(request); receive && sizes[0] > kFlippedByte) {
      receive.mapped()[kFlippedByte] ^= 1;
    }
    return result;
  };
  return table;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {
auto ncclNetPlugin_v6 = wrap<weft::abi::NetV6>("ncclNetPlugin_v6");
auto ncclNetPlugin_v8 = wrap<weft::abi::NetV8>("ncclNetPlugin_v8");
auto ncclNetPlugin_v11 = wrap<weft::abi::NetV11>("ncclNetPlugin_v11");
}
#pragma GCC visibility pop
