// Emulates the functions of libibverbs and libefa that libfabric's efa provider calls, and the
// functions with which other libraries list devices.
#include <endian.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "efa/adapter.h"
#include "efa/admin.h"
#include "efa/direct_path.h"
#include "efa/process.h"

#undef ibv_query_port
#undef ibv_reg_mr

using namespace efa;

namespace {

constexpr std::uint32_t kAmazon = 0x1d0f;
// The most work requests that the provider may post for one ring of a send queue's doorbell.
constexpr std::uint32_t kMaxBatch = 16;

std::atomic<bool> fork_initialized, has_registered;

std::nullptr_t refuse(int error) {
  errno = error;
  return nullptr;
}

const Hardware& hardware() { return machine()->hardware; }
int nic_of(const ibv_context* context) { return static_cast<Device*>(context->device)->nic; }

std::uint32_t index_in(const auto& table, const auto* entry) {
  return static_cast<std::uint32_t>(entry - table.data());
}

std::span<Device> devices() {
  static std::array<Device, kMaxNics> visible;
  static const std::size_t total = [] {
    std::size_t count = 0;
    for (int i = 0; machine() != nullptr && i < machine()->nic_count; ++i) {
      if ((hardware().hidden_nics >> i & 1) != 0) continue;
      Device& device = visible.at(count++);
      const char* const name = machine()->nic(i).name.data();
      device.nic = i;
      device.node_type = IBV_NODE_UNSPECIFIED;
      device.transport_type = IBV_TRANSPORT_UNSPECIFIED;
      std::snprintf(device.name, sizeof(device.name), "%s", name);
      std::snprintf(device.dev_name, sizeof(device.dev_name), "uverbs%d", i);
      std::snprintf(device.ibdev_path, sizeof(device.ibdev_path), "%s/sys/class/infiniband/%s",
                    machine_folder().c_str(), name);
    }
    return count;
  }();
  return std::span(visible).first(total);
}

// Claims an entry of one of the NIC's tables. Returns null and sets errno if the NIC has failed, or
// if the resource's limit has been reached.
template <class Entry, std::size_t size>
Entry* acquire(Adapter& adapter, Resource resource, std::uint64_t& limit,
               std::array<Entry, size>& table, std::size_t from = 0) {
  if (adapter.nic.health == Health::failed) return refuse(EIO);
  ++adapter.usage.held[resource];
  if (current(limit) >= size || adapter.state.held(adapter.index, resource) <= current(limit)) {
    if (Entry* const entry = adapter.claim(table, from)) return entry;
  }
  --adapter.usage.held[resource];
  return refuse(ENOMEM);
}

void release(Adapter& adapter, Resource resource, auto& entry) {
  entry.owner = 0;
  --adapter.usage.held[resource];
}

// Registers host memory or a dmabuf. `pin` must fill in a dma::Memory and return zero, or return an
// errno value.
ibv_mr* register_region(ibv_pd* handle, void* address, std::size_t length, std::uint64_t start,
                        unsigned access, const auto& pin) {
  Domain& domain = object(handle);
  Adapter& adapter = *domain.adapter;
  access &= ~static_cast<unsigned>(IBV_ACCESS_OPTIONAL_RANGE);
  const unsigned supported = IBV_ACCESS_LOCAL_WRITE |
                             (hardware().read ? IBV_ACCESS_REMOTE_READ : 0) |
                             (hardware().write ? IBV_ACCESS_REMOTE_WRITE : 0);
  if ((access & ~supported) != 0) return refuse(EOPNOTSUPP);
  if (length == 0 ||
      ((access & IBV_ACCESS_REMOTE_WRITE) != 0 && (access & IBV_ACCESS_LOCAL_WRITE) == 0)) {
    return refuse(EINVAL);
  }
  dma::Memory memory{};
  if (const int error = pin(adapter.index, memory)) return refuse(error);
  if (!lock_memory(memory.locked)) {
    dma::unpin(adapter.index, memory);
    return refuse(ENOMEM);
  }
  const auto undo = [&](int error) {
    unlock_memory(memory.locked);
    dma::unpin(adapter.index, memory);
    return refuse(error);
  };
  if (const int error = admin_command(adapter.index)) return undo(error);
  const std::lock_guard lock(adapter.mutex);
  RegionEntry* const entry = acquire(adapter, kRegions, adapter.state.limits.registrations,
                                     adapter.nic.regions, adapter.first_free_region);
  if (entry == nullptr) return undo(errno);
  const std::uint32_t index = index_in(adapter.nic.regions, entry);
  adapter.first_free_region = index + 1;
  ++entry->generation;
  entry->domain = domain.handle;
  entry->access = access;
  entry->start = start;
  entry->memory = memory;
  // Each NIC's keys start from a different value, so that a key used on the wrong NIC fails.
  const std::uint32_t salt = (entry->generation + adapter.index * 1021) % (kMaxRegions - 1) + 1;
  const std::uint32_t key = entry->key = salt * kMaxRegions + index;
  ++domain.users;
  has_registered = true;
  return new ibv_mr{domain.context, handle, address, length, index, key, key};
}

std::atomic<std::uint32_t>& handle_count_of(AddressHandle& address) {
  return object(address.pd).adapter->nic.domains[address.pd->handle].address_handles[address.nic];
}

int check(const ibv_qp_init_attr_ex& wanted, const efadv_qp_init_attr& extra) {
  const std::uint64_t supported =
      IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM |
      (hardware().read ? IBV_QP_EX_WITH_RDMA_READ : 0) |
      (hardware().write ? IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM : 0);
  const int supported_flags = hardware().unsolicited ? EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV : 0;
  if (wanted.qp_type != IBV_QPT_DRIVER || (wanted.send_ops_flags & ~supported) != 0 ||
      (extra.flags & ~supported_flags) != 0) {
    return EOPNOTSUPP;
  }
  const ibv_qp_cap& cap = wanted.cap;
  const bool fits = cap.max_send_wr <= hardware().send_depth &&
                    cap.max_recv_wr <= hardware().receive_depth &&
                    cap.max_send_sge <= kMaxSendSegments &&
                    cap.max_recv_sge <= kMaxReceiveSegments && cap.max_inline_data <= kMaxInline;
  const Adapter* const adapter = object(wanted.pd).adapter;
  return fits && object(wanted.send_cq).adapter == adapter &&
                 object(wanted.recv_cq).adapter == adapter
             ? 0
             : EINVAL;
}

// Copies a query's result to the caller, whose structure is shorter if it was built with older
// headers.
template <class T>
int answer(T* result, std::uint32_t size, const T& value) {
  std::memset(result, 0, size);
  std::memcpy(result, &value, std::min<std::size_t>(size, sizeof(value)));
  return 0;
}

}  // namespace

// Devices

ibv_device** ibv_get_device_list(int* count) {
  const std::span all = devices();
  auto** const list = new ibv_device*[all.size() + 1]();
  for (std::size_t i = 0; i < all.size(); ++i) list[i] = &all[i];
  if (count != nullptr) *count = static_cast<int>(all.size());
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

// librdmacm calls ibv_get_device_guid and ibv_get_device_index on every device, for example when
// UCX starts in an MPI program. rdma-core's own versions would read private fields that an emulated
// device does not have.
__be64 ibv_get_device_guid(ibv_device* device) {
  return htobe64(machine()->nic(static_cast<Device*>(device)->nic).guid);
}

int ibv_get_device_index(ibv_device* device) { return static_cast<Device*>(device)->nic; }

ibv_context* ibv_open_device(ibv_device* device) {
  // Opening a device is an admin command, because it allocates the process's doorbell pages.
  if (const int error = admin_command(static_cast<Device*>(device)->nic)) return refuse(error);
  // The device reports only one completion vector, so that the efa provider offers no wait objects.
  // The emulator does not support waiting on a completion queue.
  auto* const context =
      new ibv_context{.device = device, .cmd_fd = -1, .async_fd = -1, .num_comp_vectors = 1};
  install_data_path(*context);
  return context;
}

int ibv_close_device(ibv_context* context) {
  admin_command(nic_of(context));  // The driver ignores a failure.
  delete context;
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* result) {
  *result = {.fw_ver = "0.0.0.0",
             .node_guid = ibv_get_device_guid(context->device),
             .max_mr_size = 1ULL << 37,
             .page_size_cap = ~0xfffULL,
             .vendor_id = kAmazon,
             .vendor_part_id = hardware().device_id,
             .max_qp = kMaxQueuePairs,
             .max_qp_wr = static_cast<int>(hardware().send_depth),
             .max_sge = kMaxSendSegments,
             .max_sge_rd = 1,
             .max_cq = kMaxCompletionQueues,
             .max_cqe = kMaxCompletions,
             .max_mr = kMaxRegions,
             .max_pd = kMaxDomains,
             .max_ah = kMaxNics,
             .max_pkeys = 1,
             .phys_port_cnt = 1};
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t port, _compat_ibv_port_attr* compatible) {
  if (port != 1) return EINVAL;
  auto& result = *reinterpret_cast<ibv_port_attr*>(compatible);
  const bool failed = machine()->nic(nic_of(context)).health == Health::failed;
  result.state = failed ? IBV_PORT_DOWN : IBV_PORT_ACTIVE;
  result.max_mtu = result.active_mtu = IBV_MTU_4096;
  result.gid_tbl_len = result.pkey_tbl_len = 1;
  result.max_msg_sz = kMaxSend;
  constexpr std::uint8_t kFourLanes = 2, kEightLanes = 4, k25Gigabits = 32, k50Gigabits = 64;
  result.active_width = hardware().gigabits == 400 ? kEightLanes : kFourLanes;
  result.active_speed = hardware().gigabits == 100 ? k25Gigabits : k50Gigabits;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port, int index, ibv_gid* gid) {
  if (port != 1 || index != 0) return -1;
  *gid = gid_of(*machine(), nic_of(context));
  return 0;
}

int efadv_query_device(ibv_context* /*context*/, efadv_device_attr* result, std::uint32_t size) {
  const Hardware& nic = hardware();
  const int capabilities = EFADV_DEVICE_ATTR_CAPS_RNR_RETRY | EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID |
                           (nic.read ? EFADV_DEVICE_ATTR_CAPS_RDMA_READ : 0) |
                           (nic.write ? EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE : 0) |
                           (nic.unsolicited ? EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV : 0);
  return answer(result, size,
                {.max_sq_wr = nic.send_depth,
                 // EFA counts max_rq_wr in segments, not work requests, so it is a multiple of the
                 // depth.
                 .max_rq_wr = nic.receive_depth * 4,
                 .max_sq_sge = kMaxSendSegments,
                 .max_rq_sge = kMaxReceiveSegments,
                 .inline_buf_size = kMaxInline,
                 .device_caps = static_cast<std::uint32_t>(capabilities),
                 .max_rdma_size = nic.read || nic.write ? kMaxRdma : 0});
}

ibv_fork_status ibv_is_fork_initialized() {
  if (machine() == nullptr || hardware().fork_safe) return IBV_FORK_UNNEEDED;
  const bool asked = fork_initialized || std::getenv("RDMAV_FORK_SAFE") != nullptr ||
                     std::getenv("IBV_FORK_SAFE") != nullptr;
  return asked ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;
}

int ibv_fork_init() {
  if (ibv_is_fork_initialized() == IBV_FORK_DISABLED && has_registered) return EINVAL;
  fork_initialized = true;
  return 0;
}

// Protection domains, registrations and address handles

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  Adapter& owner = adapter(nic_of(context));
  if (const int error = admin_command(owner.index)) return refuse(error);
  DomainEntry* const entry =
      acquire(owner, kDomains, owner.state.limits.domains, owner.nic.domains);
  if (entry == nullptr) return nullptr;
  for (auto& count : entry->address_handles) count = 0;
  return new Domain{{context, index_in(owner.nic.domains, entry)}, &owner, 0};
}

int ibv_dealloc_pd(ibv_pd* handle) {
  Domain& domain = object(handle);
  if (!is_ours(*domain.adapter)) return EACCES;
  if (domain.users > 0) return EBUSY;
  admin_command(domain.adapter->index);  // The driver ignores a failure.
  release(*domain.adapter, kDomains, domain.adapter->nic.domains[domain.handle]);
  delete &domain;
  return 0;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* domain, void* address, std::size_t length, std::uint64_t start,
                         unsigned access) {
  return register_region(domain, address, length, start, access, [&](int nic, dma::Memory& out) {
    return dma::pin(nic, address, length, (access & IBV_ACCESS_LOCAL_WRITE) != 0, out);
  });
}

ibv_mr* ibv_reg_mr(ibv_pd* domain, void* address, std::size_t length, int access) {
  return ibv_reg_mr_iova2(domain, address, length, reinterpret_cast<std::uint64_t>(address),
                          access);
}

ibv_mr* ibv_reg_dmabuf_mr(ibv_pd* domain, std::uint64_t offset, std::size_t length,
                          std::uint64_t start, int descriptor, int access) {
  if (!hardware().dmabuf) return refuse(EOPNOTSUPP);
  if ((offset ^ start) % 4096 != 0) return refuse(EINVAL);
  // NOLINTNEXTLINE(performance-no-int-to-ptr): rdma-core gives the offset as the address.
  void* const address = reinterpret_cast<void*>(offset);
  return register_region(domain, address, length, start, access, [&](int nic, dma::Memory& out) {
    return dma::pin_dmabuf(nic, descriptor, offset, length, out);
  });
}

int ibv_dereg_mr(ibv_mr* region) {
  Domain& domain = object(region->pd);
  Adapter& owner = *domain.adapter;
  if (!is_ours(owner)) return EACCES;
  RegionEntry& entry = owner.nic.regions[region->handle];
  if (const int error = admin_command(owner.index)) {
    entry.memory.may_be_unmapped = true;
    return error;
  }
  entry.key = 0;
  owner.state.await_accesses_to({owner.token, owner.index});
  const std::lock_guard lock(owner.mutex);
  for (CompletionQueue* queue : owner.completion_queues) owner.collect_arrivals(*queue);
  unlock_memory(entry.memory.locked);
  dma::unpin(owner.index, entry.memory);
  release(owner, kRegions, entry);
  owner.first_free_region = std::min<std::size_t>(owner.first_free_region, region->handle);
  --domain.users;
  delete region;
  return 0;
}

int efadv_query_mr(ibv_mr* /*region*/, efadv_mr_attr* /*result*/, std::uint32_t /*size*/) {
  return EOPNOTSUPP;
}

ibv_ah* ibv_create_ah(ibv_pd* domain, ibv_ah_attr* attributes) {
  const Adapter& owner = *object(domain).adapter;
  if (const int error = admin_command(owner.index)) return refuse(error);
  if (owner.nic.admin.refuses_addresses) return refuse(ENODEV);
  const ibv_gid& gid = attributes->grh.dgid;
  const int nic = gid.raw[15];
  if (nic >= machine()->nic_count || !std::ranges::equal(gid.raw, gid_of(*machine(), nic).raw)) {
    return refuse(EINVAL);
  }
  auto* const address = new AddressHandle{{domain->context, domain, 0}, nic};
  ++handle_count_of(*address);
  ++object(domain).users;
  return address;
}

int ibv_destroy_ah(ibv_ah* handle) {
  auto* const address = static_cast<AddressHandle*>(handle);
  if (!is_ours(*object(address->pd).adapter)) return EACCES;
  // The driver ignores a failure, after which the NIC still has the handle.
  if (admin_command(nic_of(address->context)) == 0) --handle_count_of(*address);
  --object(address->pd).users;
  delete address;
  return 0;
}

int efadv_query_ah(ibv_ah* address, efadv_ah_attr* result, std::uint32_t size) {
  return answer(result, size,
                {.ahn = static_cast<std::uint16_t>(static_cast<AddressHandle*>(address)->nic)});
}

// Completion queues

ibv_cq_ex* efadv_create_cq(ibv_context* context, ibv_cq_init_attr_ex* wanted,
                           efadv_cq_init_attr* /*extra*/, std::uint32_t /*size*/) {
  if (wanted->cqe == 0 || wanted->cqe > kMaxCompletions) return refuse(EINVAL);
  if (wanted->channel != nullptr) return refuse(EOPNOTSUPP);
  Adapter& owner = adapter(nic_of(context));
  if (const int error = admin_command(owner.index)) return refuse(error);
  if (owner.nic.health == Health::failed) return refuse(EIO);
  CompletionQueueEntry* const entry = owner.claim(owner.state.completion_queues);
  if (entry == nullptr) return refuse(ENOMEM);
  entry->depth = std::bit_ceil(wanted->cqe);
  entry->overrun = entry->direct = false;
  entry->unread = entry->arrived = entry->staging_freed = entry->staging_used = 0;

  auto* const queue = new CompletionQueue{};
  queue->context = context;
  queue->cq_context = wanted->cq_context;
  queue->handle = index_in(owner.state.completion_queues, entry);
  queue->cqe = static_cast<int>(entry->depth);
  queue->adapter = &owner;
  queue->entry = entry;
  queue->rings = &owner.state.rings[queue->handle];
  queue->ready = std::make_unique_for_overwrite<Completion[]>(entry->depth);
  install_data_path(*queue);
  const std::lock_guard lock(owner.mutex);
  owner.completion_queues.push_back(queue);
  return queue;
}

efadv_cq* efadv_cq_from_ibv_cq_ex(ibv_cq_ex* queue) { return &object(queue); }

// The efa provider takes the direct path if this query succeeds, and otherwise posts and polls
// through verbs.
int efadv_query_cq(ibv_cq* handle, efadv_cq_attr* result, std::uint32_t size) {
  if (!hardware().direct_path) return EOPNOTSUPP;
  CompletionQueue& queue = object(handle);
  const std::lock_guard lock(queue.adapter->mutex);
  if (!queue.entry->direct.exchange(true)) {
    queue.ring.entries.resize(queue.cqe);
    ++queue.adapter->completion_rings;
    need_nic_thread();
  }
  return answer(result, size,
                {.buffer = reinterpret_cast<std::uint8_t*>(queue.ring.entries.data()),
                 .entry_size = sizeof(CompletionDescriptor),
                 .num_entries = queue.entry->depth,
                 .doorbell = &queue.ring.doorbell});
}

int ibv_destroy_cq(ibv_cq* handle) {
  CompletionQueue& queue = object(handle);
  if (!is_ours(*queue.adapter)) return EACCES;
  if (queue.users > 0) return EBUSY;
  admin_command(queue.adapter->index);  // The driver ignores a failure.
  const std::lock_guard lock(queue.adapter->mutex);
  std::erase(queue.adapter->completion_queues, &queue);
  if (queue.entry->direct) --queue.adapter->completion_rings;
  queue.entry->owner = 0;
  delete &queue;
  return 0;
}

// Queue pairs

ibv_qp* efadv_create_qp_ex(ibv_context* context, ibv_qp_init_attr_ex* wanted,
                           efadv_qp_init_attr* extra, std::uint32_t /*size*/) {
  if (const int error = check(*wanted, *extra)) return refuse(error);
  Domain& domain = object(wanted->pd);
  Adapter& owner = *domain.adapter;
  if (const int error = admin_command(owner.index)) return refuse(error);
  // A queue pair takes the lowest free number, so numbers are reused as soon as possible.
  QueuePairEntry* const entry =
      acquire(owner, kQueuePairs, owner.state.limits.queue_pairs, owner.nic.queue_pairs);
  if (entry == nullptr) return nullptr;
  wanted->cap.max_send_wr = std::bit_ceil(wanted->cap.max_send_wr);
  wanted->cap.max_recv_wr = std::bit_ceil(wanted->cap.max_recv_wr);
  entry->unsolicited = (extra->flags & EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV) != 0;
  entry->domain = domain.handle;
  entry->completion_queue = wanted->recv_cq->handle;
  entry->descriptors = std::bit_ceil(wanted->cap.max_recv_wr * wanted->cap.max_recv_sge);
  entry->posted = entry->taken = 0;

  auto* const pair = new QueuePair{};
  pair->qp_base = {.context = context,
                   .qp_context = wanted->qp_context,
                   .pd = wanted->pd,
                   .send_cq = wanted->send_cq,
                   .recv_cq = wanted->recv_cq,
                   .qp_num = index_in(owner.nic.queue_pairs, entry),
                   .state = IBV_QPS_RESET,
                   .qp_type = IBV_QPT_DRIVER};
  pair->adapter = &owner;
  pair->entry = entry;
  pair->send_queue = &object(wanted->send_cq);
  pair->receive_queue = &object(wanted->recv_cq);
  pair->capacity = wanted->cap;
  pair->allowed_operations = wanted->send_ops_flags;
  pair->signals_all = wanted->sq_sig_all != 0;
  pair->rnr_retries = kRetryForever;
  pair->operations = std::make_unique_for_overwrite<Operation[]>(wanted->cap.max_send_wr);
  pair->receive_ids = std::make_unique_for_overwrite<std::uint64_t[]>(entry->descriptors);
  install_data_path(*pair);
  const std::lock_guard lock(owner.mutex);
  ++domain.users;
  ++pair->send_queue->users;
  ++pair->receive_queue->users;
  owner.queue_pairs[pair->qp_base.qp_num] = pair;
  return &pair->qp_base;
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* pair) { return &object(pair); }

// As in rdma-core, the receive ring has an entry for every segment of every receive, and the
// provider may fill it with receives of one segment.
int efadv_query_qp_wqs(ibv_qp* handle, efadv_wq_attr* sends, efadv_wq_attr* receives,
                       std::uint32_t size) {
  if (!hardware().direct_path) return EOPNOTSUPP;
  QueuePair& pair = object(handle);
  Adapter& owner = *pair.adapter;
  const std::lock_guard lock(owner.mutex);
  if (pair.ring.entries.empty()) {
    pair.ring.entries.resize(pair.capacity.max_send_wr);
    pair.receive_ids.reset();
    owner.direct_queue_pairs.push_back(&pair);
  }
  answer(sends, size,
         {.buffer = reinterpret_cast<std::uint8_t*>(pair.ring.entries.data()),
          .entry_size = sizeof(SendDescriptor),
          .num_entries = pair.capacity.max_send_wr,
          .doorbell = &pair.ring.doorbell,
          .max_batch = kMaxBatch});
  return answer(
      receives, size,
      {.buffer = reinterpret_cast<std::uint8_t*>(owner.nic.receives[handle->qp_num].data()),
       .entry_size = sizeof(ReceiveDescriptor),
       .num_entries = pair.entry->descriptors,
       .doorbell = &pair.entry->posted,
       .max_batch = pair.entry->descriptors});
}

int ibv_modify_qp(ibv_qp* handle, ibv_qp_attr* attributes, int mask) {
  QueuePair& pair = object(handle);
  const bool next_state = (mask & IBV_QP_STATE) != 0 && attributes->qp_state <= IBV_QPS_RTS &&
                          attributes->qp_state == handle->state + 1;
  if (!next_state) return EINVAL;
  if (const int error = admin_command(pair.adapter->index)) return error;
  if ((mask & IBV_QP_QKEY) != 0) pair.entry->key = attributes->qkey;
  if ((mask & IBV_QP_RNR_RETRY) != 0) pair.rnr_retries = attributes->rnr_retry;
  handle->state = attributes->qp_state;
  if (handle->state == IBV_QPS_RTR) pair.entry->opened_by = pair.adapter->token;
  return 0;
}

int ibv_query_qp_data_in_order(ibv_qp* /*pair*/, ibv_wr_opcode /*operation*/, std::uint32_t flags) {
  const bool asked = (flags & IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS) != 0;
  return asked && hardware().confirms_128 ? IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES : 0;
}

int ibv_destroy_qp(ibv_qp* handle) {
  QueuePair& pair = object(handle);
  Adapter& owner = *pair.adapter;
  if (!is_ours(owner)) return EACCES;
  if (const int error = admin_command(owner.index)) return error;
  pair.entry->opened_by = 0;
  owner.state.await_accesses_to({owner.token, owner.index});
  const std::lock_guard lock(owner.mutex);
  fetch_work_requests(pair);
  owner.flush(pair);
  // The provider drains the completion queues as soon as this call returns, so that nothing of this
  // queue pair is left for the next one that has its number.
  publish_completions(*pair.send_queue);
  publish_completions(*pair.receive_queue);
  --object(handle->pd).users;
  --pair.send_queue->users;
  --pair.receive_queue->users;
  release(owner, kQueuePairs, *pair.entry);
  delete &pair;
  return 0;
}
