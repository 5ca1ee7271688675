// A plugin that wraps Weft and records the calls that move messages, so that those of the rig's
// proxy can be compared with those of real NCCL. It appends a line of JSON for each call to the
// file that RECORDED_CALLS names. It leaves out calls that are refused, and tests that find
// nothing.
#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "common/format.h"
#include "model/wrapped_plugin.h"

namespace model {
namespace {

using weft::formatted;
using weft::abi::Result;

struct Registration {
  const char* start;
  std::size_t size;
  int type;
};

std::mutex mutex;
std::map<void*, Registration> registrations;
std::map<void*, void*> comms_by_request;

void record(void* comm, const char* call, const std::string& details = "") {
  static const int file = open(std::getenv("RECORDED_CALLS"), O_WRONLY | O_CREAT | O_APPEND, 0600);
  const std::string line =
      formatted("{{\"comm\": \"{} {}\", \"call\": \"{}\"{}}}\n", getpid(), comm, call, details);
  if (write(file, line.data(), line.size()) != std::ssize(line)) std::abort();
}

Result note_registration(Result result, void* data, std::size_t size, int type, void** memory) {
  const std::scoped_lock lock(mutex);
  registrations[*memory] = {static_cast<const char*>(data), size, type};
  return result;
}

void record_request(void* comm, const char* call, void* request, bool optional, int count,
                    void** data, const std::size_t* sizes, void** memories, void** profiles) {
  if (!request) return;
  const std::scoped_lock lock(mutex);
  comms_by_request[request] = comm;
  std::vector<std::string> buffers;
  for (int i = 0; i < count; ++i) {
    const Registration& region = registrations.at(memories[i]);
    buffers.push_back(formatted(
        R"({{"region": {}, "on_gpu": {}, "offset": {}, "size": {}, "profiled": {}}})", region.size,
        region.type == weft::abi::kPtrCuda, static_cast<const char*>(data[i]) - region.start,
        sizes[i], profiles[i] != nullptr));
  }
  record(comm, call,
         formatted(R"(, "optional": {}, "buffers": [{}])", optional, weft::joined(buffers, ", ")));
}

template <class Table>
Table wrap(const char* symbol) {
  static const Table& real = weft_table<Table>;
  Table table = load_weft<Table>(symbol);
  table.regMr = [](void* comm, void* data, std::size_t size, int type, void** memory) {
    return note_registration(real.regMr(comm, data, size, type, memory), data, size, type, memory);
  };
  table.regMrDmaBuf = [](void* comm, void* data, std::size_t size, int type, std::uint64_t offset,
                         int file, void** memory) {
    return note_registration(real.regMrDmaBuf(comm, data, size, type, offset, file, memory), data,
                             size, type, memory);
  };
  table.isend = [](void* comm, void* data, std::size_t size, int tag, void* memory, void* profile,
                   void** request) {
    const Result result = real.isend(comm, data, size, tag, memory, profile, request);
    record_request(comm, "isend", *request, false, 1, &data, &size, &memory, &profile);
    return result;
  };
  table.irecv = [](void* comm, int count, void** data, std::size_t* sizes, int* tags,
                   void** memories, void** profiles, void** request) {
    const bool optional =
        reinterpret_cast<std::uintptr_t>(*request) == weft::abi::kOptionalRecvCompletion;
    const Result result = real.irecv(comm, count, data, sizes, tags, memories, profiles, request);
    record_request(comm, "irecv", *request, optional, count, data, sizes, memories, profiles);
    return result;
  };
  table.test = [](void* request, int* done, int* sizes) {
    const Result result = real.test(request, done, sizes);
    if (!*done) return result;
    const std::scoped_lock lock(mutex);
    if (const auto open = comms_by_request.extract(request)) record(open.mapped(), "done");
    return result;
  };
  table.irecvConsumed = [](void* comm, int count, void* request) {
    record(comm, "irecvConsumed", formatted(R"(, "count": {})", count));
    return real.irecvConsumed ? real.irecvConsumed(comm, count, request) : Result::success;
  };
  return table;
}

}  // namespace
}  // namespace model

#pragma GCC visibility push(default)
extern "C" {
auto ncclNetPlugin_v11 = model::wrap<weft::abi::NetV11>("ncclNetPlugin_v11");
auto ncclNetPlugin_v12 = model::wrap<weft::abi::NetV12>("ncclNetPlugin_v12");
}
#pragma GCC visibility pop
