// Starts the plugin, opens connections and registers memory.
#include "model/net.h"

#include <dlfcn.h>

#include <array>

#include "model/nccl_library.h"
#include "model/threads.h"

namespace model {

using weft::abi::NetV12;

Net::Net(const std::string& path, std::size_t ranks) : contexts_(ranks) {
  network.writes.resize(ranks);
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library) table_ = static_cast<const NetV12*>(dlsym(library, "ncclNetPlugin_v12"));
  if (!table_) fail("cannot load the plugin: {}", dlerror());

  for (std::size_t rank = 0; rank < ranks; ++rank) {
    weft::abi::CommConfig config{weft::abi::kUndefinedTrafficClass};
    call(rank, &NetV12::init, &contexts_[rank], std::uint64_t{1}, &config, model_log,
         model_profile);
    int devices = 0;
    call(rank, &NetV12::devices, &devices);
    if (static_cast<std::size_t>(devices) < ranks) {
      fail("the plugin has {} devices, and each of {} ranks needs one", devices, ranks);
    }
    weft::abi::PropertiesV12 properties{};
    call(rank, &NetV12::getProperties, static_cast<int>(rank), &properties);
    if ((properties.ptrSupport & weft::abi::kPtrCuda) == 0) fail("the plugin takes no GPU memory");
    largest_group_ = static_cast<std::size_t>(properties.maxRecvs);
  }
}

Comms Net::connect(std::size_t from, std::size_t to) {
  Comms comms{{from}, {to}};
  std::array<std::byte, weft::abi::kHandleSize> handle{};
  void* listener = nullptr;
  weft::abi::DeviceHandle* offload = nullptr;
  call(to, &NetV12::listen, contexts_[to], static_cast<int>(to), handle.data(), &listener);
  for (int tries = 0; !comms.sender.handle || !comms.receiver.handle; ++tries) {
    if (tries == 10'000) fail("rank {} could not connect to rank {}", from, to);
    if (!comms.sender.handle) {
      call(from, &NetV12::connect, contexts_[from], static_cast<int>(from), handle.data(),
           &comms.sender.handle, &offload);
    }
    if (!comms.receiver.handle)
      call(to, &NetV12::accept, listener, &comms.receiver.handle, &offload);
    threads::pass_time(20 * kMicrosecond);
  }
  call(to, &NetV12::closeListen, listener);
  return comms;
}

void* Net::register_buffer(const Comm& comm, const Buffer& buffer) {
  void* registration = nullptr;
  call(comm.rank, &NetV12::regMr, comm.handle, buffer.bytes().data(), buffer.bytes().size(),
       buffer.on_gpu() ? weft::abi::kPtrCuda : weft::abi::kPtrHost, &registration);
  return registration;
}

}  // namespace model
