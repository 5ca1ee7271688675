// Overrides the functions of the emulated EFA device that register memory, and those from which
// libfabric learns where the rings and doorbells of its direct data path are.
#include "model/verbs.h"

#include <dlfcn.h>

#pragma GCC visibility push(default)
#include <infiniband/efadv.h>
#pragma GCC visibility pop

#include <algorithm>
#include <bit>
#include <cstring>

#include "model/clock.h"
#include "model/failure.h"
#include "model/network.h"

#undef ibv_reg_mr

namespace model {
namespace {

// The most work requests that the provider may post for one ring of a send queue's doorbell.
constexpr std::uint32_t kMaxBatch = 16;

std::deque<CompletionQueue> completion_queues;
std::map<const ibv_cq*, CompletionQueue*> queues_by_handle;
std::map<const ibv_qp*, QueuePair*> pairs_by_handle;

template <class Entry>
std::span<Entry> make_ring(std::size_t least) {
  const std::size_t size = std::bit_ceil(std::max<std::size_t>(least, 32));
  return {reinterpret_cast<Entry*>(map_pages(size * sizeof(Entry)).data()), size};
}

// Returns the fields that the descriptions of all three kinds of ring have in common.
template <class Attributes, class Entry>
Attributes describe(std::span<Entry> ring, unsigned* doorbell) {
  return {.buffer = reinterpret_cast<std::uint8_t*>(ring.data()),
          .entry_size = sizeof(Entry),
          .num_entries = static_cast<std::uint32_t>(ring.size()),
          .doorbell = doorbell};
}

// Copies a query's result to the caller, whose structure is shorter if its headers were older.
template <class T>
void answer(T* result, std::uint32_t size, const T& value) {
  std::memcpy(result, &value, std::min<std::size_t>(size, sizeof value));
}

}  // namespace

void start_emulator() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ibv_context* context = devices[0] ? ibv_open_device(devices[0]) : nullptr;
  if (!context) fail("the rig needs the emulated EFA device; start it with tests/model/run");
  ibv_dealloc_pd(ibv_alloc_pd(context));
  ibv_close_device(context);
  ibv_free_device_list(devices);
}

}  // namespace model

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, std::size_t length, int) {
  const std::uint32_t key = model::network.add_region(ibv_get_device_index(domain->context->device),
                                                      {static_cast<std::byte*>(address), length});
  return new ibv_mr{domain->context, domain, address, length, key, key, key};
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, std::size_t length, std::uint64_t,
                         unsigned) {
  return ibv_reg_mr(domain, address, length, 0);
}

int ibv_dereg_mr(ibv_mr* region) {
  model::network.remove_region(region->lkey);
  delete region;
  return 0;
}

int efadv_query_cq(ibv_cq* handle, efadv_cq_attr* result, std::uint32_t size) {
  using namespace model;
  static unsigned ignored_doorbell;  // The provider rings it only to wait for a completion.
  CompletionQueue& queue = completion_queues.emplace_back();
  queue.ring = make_ring<efa::CompletionDescriptor>(handle->cqe);
  queues_by_handle[handle] = &queue;
  answer(result, size, describe<efadv_cq_attr>(queue.ring, &ignored_doorbell));
  return 0;
}

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                           efadv_qp_init_attr* extra, std::uint32_t size) {
  using namespace model;
  static auto* const emulators =
      reinterpret_cast<decltype(&efadv_create_qp_ex)>(dlsym(RTLD_NEXT, "efadv_create_qp_ex"));
  ibv_qp* handle = emulators(context, wanted, extra, size);
  if (!handle) return nullptr;
  if (!queues_by_handle.contains(wanted->send_cq) || !queues_by_handle.contains(wanted->recv_cq)) {
    fail("libfabric has not taken its direct data path, which is the only one that is modelled");
  }
  const ibv_qp_cap& depths = wanted->cap;
  pairs_by_handle[handle] = &network.add(
      {.port = {ibv_get_device_index(context->device)},
       .number = static_cast<std::uint16_t>(handle->qp_num),
       .unsolicited = (extra->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV) != 0,
       .send_queue = *queues_by_handle[wanted->send_cq],
       .receive_queue = *queues_by_handle[wanted->recv_cq],
       .sends = make_ring<efa::SendDescriptor>(depths.max_send_wr),
       .receives = make_ring<efa::ReceiveDescriptor>(depths.max_recv_wr * depths.max_recv_sge)});
  return handle;
}

int efadv_query_qp_wqs(ibv_qp* handle, efadv_wq_attr* sends, efadv_wq_attr* receives,
                       std::uint32_t size) {
  using namespace model;
  const QueuePair& pair = *pairs_by_handle.at(handle);
  unsigned* doorbells = &clock::meter->doorbells[pair.doorbell];
  auto send_ring = describe<efadv_wq_attr>(pair.sends, doorbells);
  auto receive_ring = describe<efadv_wq_attr>(pair.receives, doorbells + 1);
  send_ring.max_batch = kMaxBatch;
  receive_ring.max_batch = receive_ring.num_entries;
  answer(sends, size, send_ring);
  answer(receives, size, receive_ring);
  return 0;
}
