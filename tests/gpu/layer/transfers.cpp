// Checks how endpoints are set up and how each transfer uses device memory, and translates device
// addresses for the provider.
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <array>
#include <cstring>
#include <tuple>

#include "gpu/journal.h"
#include "gpu/layer/layer.h"
#include "gpu/layer/newer_libfabric.h"

namespace weft::gpu {
namespace {

struct Endpoint {
  const Domain* domain;
  bool hmem;
  bool may_call_cuda = true;
  bool enabled = false;
  Patch<fi_ops, Endpoint> object;
  Patch<fi_ops_ep, Endpoint> options;
  Patch<fi_ops_msg, Endpoint> messages;
  Patch<fi_ops_tagged, Endpoint> tagged;
  Patch<fi_ops_rma, Endpoint> rma;
};

Endpoint& endpoint_of(const fid* object) { return *patch_in<Endpoint>(object->ops).data; }

int set_option(fid* object, int level, int name, const void* value, std::size_t size) {
  Endpoint& endpoint = endpoint_of(object);
  if (level != FI_OPT_ENDPOINT || name != kCudaApiPermitted || !endpoint.hmem) {
    return endpoint.options.real->setopt(object, level, name, value, size);
  }
  require(size == sizeof(bool), "fi_setopt", "FI_OPT_CUDA_API_PERMITTED takes a bool");
  require(!endpoint.enabled, "fi_setopt", "the endpoint is enabled already");
  const bool permitted = *static_cast<const bool*>(value);
  if (!permitted && refuses("p2p")) return -FI_EOPNOTSUPP;
  endpoint.may_call_cuda = permitted;
  return 0;
}

int control(fid* object, int command, void* argument) {
  Endpoint& endpoint = endpoint_of(object);
  if (command == FI_ENABLE) {
    // An endpoint with FI_HMEM must forbid CUDA calls, because a copy through CUDA could wait for
    // the GPU kernel that is waiting for the data. Before API 1.18, FI_OPT_CUDA_API_PERMITTED is
    // not needed, because the provider makes no CUDA call unless it is told that it may.
    require(!endpoint.hmem || !endpoint.may_call_cuda || endpoint.domain->api < FI_VERSION(1, 18),
            "fi_enable", "FI_OPT_CUDA_API_PERMITTED has not been set to false");
    endpoint.enabled = true;
  }
  return endpoint.object.real->control(object, command, argument);
}

// A receive into device memory that has not completed. The efa fabric takes the backing memory for
// ordinary host memory, and so copies a small message into it with the CPU. With a real GPU the NIC
// would make that copy, so the layer records each completed receive as a write by the NIC, which
// the GPU does not see until it is flushed.
struct OpenReceive {
  const Domain* domain;
  Range backing;
};
// The receives into device memory that have not completed, keyed by operation context.
using OpenReceives = Table<const void*, OpenReceive>;

void watch_receive(const Endpoint& endpoint, const void* buffer, std::size_t size, void* context) {
  if (is_device(address_of(buffer))) {
    OpenReceives::get().put(context, {endpoint.domain, {backing_of(address_of(buffer)), size}});
  } else {
    OpenReceives::get().take(context);
  }
}

struct Queue {
  std::size_t entry_size;
  Patch<fi_ops_cq, Queue> operations;
};

template <auto Read>
constexpr auto read_queue = [](fid_cq* object, void* entries, std::size_t most, auto... rest) {
  const auto& patch = patch_in<Queue>(object->ops);
  const std::size_t entry_size = patch.data->entry_size;
  const ssize_t count = (patch.real->*Read)(object, entries, most, rest...);
  for (ssize_t i = 0; i < count; ++i) {
    fi_cq_tagged_entry entry{.flags = FI_RECV, .len = SIZE_MAX};
    std::memcpy(&entry, static_cast<std::byte*>(entries) + i * entry_size, entry_size);
    if (!(entry.flags & FI_RECV)) continue;
    if (const auto receive = OpenReceives::get().take(entry.op_context)) {
      note_write(getpid(), receive->domain->nic,
                 {receive->backing.start, std::min(receive->backing.size, entry.len)});
    }
  }
  return count;
};

void* translate(const Endpoint& endpoint, const void* buffer, std::size_t size, void* descriptor,
                bool injects) {
  const Range range{address_of(buffer), size};
  const auto region = DeviceRegions::get().find(descriptor);
  if (size > 0 && (region || is_device(range.start))) {
    const auto check = [](bool rule, const char* mistake) { require(rule, "a transfer", mistake); };
    check(!injects, "device memory is injected");
    check(endpoint.hmem, "the endpoint was opened without FI_HMEM");
    check(region && region->range.holds(range) && region->domain == endpoint.domain,
          "the descriptor is not that of the buffer, on this domain");
  }
  return pointer_to(backing_of(range.start));
}

template <class Operations, class Call>
Call real_call(const Endpoint& endpoint, Call Operations::* member) {
  return std::get<const Operations*>(
             std::tuple(endpoint.messages.real, endpoint.tagged.real, endpoint.rma.real))
             ->*member;
}

enum class Kind : std::uint8_t { send, receive, rma };

// Replaces the remote address among an RMA call's trailing arguments by the address of its backing
// host memory. In every such call the address is followed by the key, and then by a context if the
// call takes one.
template <class... T>
void translate_remote(std::tuple<T...>& arguments) {
  constexpr bool has_context = (std::is_pointer_v<T> || ...);
  std::uint64_t& address = std::get<sizeof...(T) - (has_context ? 3 : 2)>(arguments);
  address = backing_of(address);
}

template <auto Member, Kind Of>
constexpr auto with_buffer =
    [](fid_ep* object, auto* buffer, std::size_t size, void* descriptor, auto... others) {
      const Endpoint& endpoint = endpoint_of(&object->fid);
      std::tuple rest{others...};
      if constexpr (Of == Kind::rma) translate_remote(rest);
      if constexpr (Of == Kind::receive) {
        watch_receive(endpoint, buffer, size, std::get<void*>(rest));
      }
      void* backing = translate(endpoint, buffer, size, descriptor, false);
      return std::apply(real_call(endpoint, Member),
                        std::tuple_cat(std::tuple(object, backing, size, descriptor), rest));
    };

template <auto Member, Kind Of>
constexpr auto injecting =
    [](fid_ep* object, const void* buffer, std::size_t size, auto... others) {
      const Endpoint& endpoint = endpoint_of(&object->fid);
      std::tuple rest{others...};
      if constexpr (Of == Kind::rma) translate_remote(rest);
      void* backing = translate(endpoint, buffer, size, nullptr, true);
      return std::apply(real_call(endpoint, Member),
                        std::tuple_cat(std::tuple(object, backing, size), rest));
    };

template <auto Member, Kind Of>
constexpr auto with_message = [](fid_ep* object, const auto* given, std::uint64_t flags) {
  const Endpoint& endpoint = endpoint_of(&object->fid);
  auto message = *given;
  std::array<iovec, 8> parts{};
  for (std::size_t i = 0; i < message.iov_count; ++i) {
    const auto [buffer, size] = message.msg_iov[i];
    void* descriptor = message.desc ? message.desc[i] : nullptr;
    parts.at(i) = {translate(endpoint, buffer, size, descriptor, (flags & FI_INJECT) != 0), size};
    if (Of == Kind::receive && i == 0) watch_receive(endpoint, buffer, size, message.context);
  }
  message.msg_iov = parts.data();
  [[maybe_unused]] fi_rma_iov remote{};
  if constexpr (Of == Kind::rma) {
    require(message.rma_iov_count == 1, "a transfer", "EFA takes one remote segment");
    remote = *std::exchange(message.rma_iov, &remote);
    remote.addr = backing_of(remote.addr);
  }
  return real_call(endpoint, Member)(object, &message, flags);
};

// Wraps an endpoint's send and receive calls. The calls that take an array of buffers, such as
// fi_sendv, are not wrapped, so they fail if they are given device memory.
template <class Operations>
void wrap_messages(Operations& table) {
  table.recv = with_buffer<&Operations::recv, Kind::receive>;
  table.recvmsg = with_message<&Operations::recvmsg, Kind::receive>;
  table.send = with_buffer<&Operations::send, Kind::send>;
  table.senddata = with_buffer<&Operations::senddata, Kind::send>;
  table.sendmsg = with_message<&Operations::sendmsg, Kind::send>;
  table.inject = injecting<&Operations::inject, Kind::send>;
  table.injectdata = injecting<&Operations::injectdata, Kind::send>;
}

void wrap_rma(fi_ops_rma& table) {
  table.read = with_buffer<&fi_ops_rma::read, Kind::rma>;
  table.readmsg = with_message<&fi_ops_rma::readmsg, Kind::rma>;
  table.write = with_buffer<&fi_ops_rma::write, Kind::rma>;
  table.writedata = with_buffer<&fi_ops_rma::writedata, Kind::rma>;
  table.writemsg = with_message<&fi_ops_rma::writemsg, Kind::rma>;
  table.inject = injecting<&fi_ops_rma::inject, Kind::rma>;
  table.injectdata = injecting<&fi_ops_rma::injectdata, Kind::rma>;
}

}  // namespace

void wrap_endpoint(fid_ep& object, const Domain& domain, bool hmem) {
  Endpoint& endpoint = make_permanent<Endpoint>() = {&domain, hmem};
  endpoint.object.install(object.fid.ops, endpoint).control = control;
  endpoint.options.install(object.ops, endpoint).setopt = set_option;
  if (object.msg) wrap_messages<fi_ops_msg>(endpoint.messages.install(object.msg, endpoint));
  if (object.tagged) wrap_messages<fi_ops_tagged>(endpoint.tagged.install(object.tagged, endpoint));
  if (object.rma) wrap_rma(endpoint.rma.install(object.rma, endpoint));
}

void wrap_queue(fid_cq& object, fi_cq_format format) {
  Queue& queue = make_permanent<Queue>();
  queue.entry_size = format == FI_CQ_FORMAT_TAGGED ? sizeof(fi_cq_tagged_entry)
                     : format == FI_CQ_FORMAT_DATA ? sizeof(fi_cq_data_entry)
                     : format == FI_CQ_FORMAT_MSG  ? sizeof(fi_cq_msg_entry)
                                                   : sizeof(fi_cq_entry);
  auto& operations = queue.operations.install(object.ops, queue);
  operations.read = read_queue<&fi_ops_cq::read>;
  operations.readfrom = read_queue<&fi_ops_cq::readfrom>;
}

}  // namespace weft::gpu
