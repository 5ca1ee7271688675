// A plugin that wraps Weft and makes the mistake that the variable FAULT names, to show that the
// rig notices it.
#include <cstdlib>
#include <string_view>

#include "model/wrapped_plugin.h"

namespace model {
namespace {

using weft::abi::NetV12;
using weft::abi::Result;

NetV12 make_faulty_table() {
  static const NetV12& real = weft_table<NetV12>;
  NetV12 table = load_weft<NetV12>("ncclNetPlugin_v12");
  const std::string_view fault = std::getenv("FAULT");
  if (fault == "changes-a-byte") {
    table.isend = [](void* comm, void* data, std::size_t size, auto... rest) {
      static_cast<char*>(data)[size / 2] = 0;
      return real.isend(comm, data, size, rest...);
    };
  } else if (fault == "reuses-a-slot") {
    table.irecv = [](void* comm, int count, void** data, auto... rest) {
      static void* const first_comm = comm;
      static void* first_slot = *data;
      return real.irecv(comm, count, comm == first_comm ? &first_slot : data, rest...);
    };
  } else if (fault == "finishes-sends-early") {
    static int finished_request;
    table.isend = [](void* comm, void* data, std::size_t size, int tag, void* memory, void* profile,
                     void** request) {
      const Result result = real.isend(comm, data, size, tag, memory, profile, request);
      if (*request) *request = &finished_request;
      return result;
    };
    table.test = [](void* request, int* done, int* sizes) {
      *done = 1;
      return request == &finished_request ? Result::success : real.test(request, done, sizes);
    };
  }
  return table;
}

}  // namespace
}  // namespace model

#pragma GCC visibility push(default)
extern "C" {
auto ncclNetPlugin_v12 = model::make_faulty_table();
}
#pragma GCC visibility pop
