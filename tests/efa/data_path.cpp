// Implements posting and polling through verbs, whose header calls them by function pointers.
#include <algorithm>
#include <cerrno>
#include <cstring>

#include "efa/adapter.h"
#include "efa/process.h"

namespace efa {
namespace {

using dma::Kind;

int post_receives(ibv_qp* handle, ibv_recv_wr* request, ibv_recv_wr** refused) {
  QueuePair& pair = object(handle);
  QueuePairEntry& entry = *pair.entry;
  const std::lock_guard lock(pair.adapter->mutex);
  for (; request != nullptr; request = request->next) {
    const auto count = static_cast<std::uint32_t>(request->num_sge);
    const bool invalid = handle->state == IBV_QPS_RESET || count > pair.capacity.max_recv_sge;
    if (invalid || pair.receives_open == pair.capacity.max_recv_wr) {
      *refused = request;
      return invalid ? EINVAL : ENOMEM;
    }
    const std::uint32_t mask = entry.descriptors - 1;
    const auto id = static_cast<std::uint16_t>(entry.posted & mask);
    pair.receive_ids[id] = request->wr_id;
    for (std::uint32_t i = 0; i < count; ++i) {
      const ibv_sge& segment = request->sg_list[i];
      pair.adapter->nic.receives[handle->qp_num][(id + i) & mask] = {
          .address = segment.addr,
          .id = id,
          .length = static_cast<std::uint16_t>(std::min<std::uint32_t>(segment.length, UINT16_MAX)),
          .key = (segment.lkey & kLocalKeyMask) |
                 (i + 1 == count ? ReceiveDescriptor::kLastSegment : 0)};
    }
    ++pair.receives_open;
    std::atomic_ref(entry.posted)
        .store((entry.posted + count) & UINT16_MAX, std::memory_order_release);
  }
  return 0;
}

void refuse_batch(QueuePair& pair, int error) {
  pair.batch_error = error;
  pair.building = nullptr;
}

void begin(ibv_qp_ex* handle, std::uint64_t permission, Operation operation) {
  QueuePair& pair = object(handle);
  if (pair.batch_error != 0) return;
  if (pair.qp_base.state != IBV_QPS_RTS || (pair.allowed_operations & permission) == 0 ||
      !(pair.signals_all || (pair.wr_flags & IBV_SEND_SIGNALED) != 0)) {
    return refuse_batch(pair, EINVAL);
  }
  const std::lock_guard lock(pair.adapter->mutex);
  if (pair.sends_open == pair.capacity.max_send_wr) return refuse_batch(pair, ENOMEM);
  operation.id = pair.wr_id;
  operation.target_nic = -1;
  pair.building = &pair.open_operation(operation);
  pair.batch.push_back(*pair.building);
}

void set_segments(ibv_qp_ex* handle, std::size_t count, const ibv_sge* segments) {
  QueuePair& pair = object(handle);
  if (pair.building == nullptr) return;
  Operation& operation = *pair.building;
  if (operation.kind == Kind::send ? count > pair.capacity.max_send_sge : count != 1) {
    return refuse_batch(pair, EINVAL);
  }
  for (const ibv_sge& segment : std::span(segments, count)) {
    operation.segments.at(operation.count++) = {segment.addr, segment.length, segment.lkey};
    operation.length += segment.length;
  }
}

void set_inline(ibv_qp_ex* handle, std::size_t count, const ibv_data_buf* buffers) {
  QueuePair& pair = object(handle);
  if (pair.building == nullptr) return;
  Operation& operation = *pair.building;
  if (operation.kind != Kind::send) return refuse_batch(pair, EINVAL);
  operation.is_inline = true;
  for (const ibv_data_buf& buffer : std::span(buffers, count)) {
    if (buffer.length > pair.capacity.max_inline_data - operation.length) {
      return refuse_batch(pair, EINVAL);
    }
    std::copy_n(static_cast<const std::byte*>(buffer.addr), buffer.length,
                operation.inline_bytes.data() + operation.length);
    operation.length += buffer.length;
  }
}

void set_address(ibv_qp_ex* handle, ibv_ah* address, std::uint32_t number, std::uint32_t key) {
  Operation* const operation = object(handle).building;
  if (operation == nullptr || address->pd != handle->qp_base.pd) return;
  operation->target_nic = static_cast<AddressHandle*>(address)->nic;
  operation->target_queue_pair = number;
  operation->target_key = key;
}

// Submits the work requests of the current batch. As in rdma-core, one bad request cancels the
// whole batch.
int finish_batch(ibv_qp_ex* handle) {
  QueuePair& pair = object(handle);
  Adapter& adapter = *pair.adapter;
  const std::lock_guard lock(adapter.mutex);
  while (!pair.batch.empty()) {
    Operation& operation = pair.batch.pop_front();
    if (pair.batch_error == 0) {
      adapter.submit(operation);
    } else {
      --pair.sends_open;
      pair.spare.push_front(operation);
    }
  }
  pair.building = nullptr;
  adapter.advance();
  return std::exchange(pair.batch_error, 0);
}

ibv_wc_status verbs_status(Status status) {
  switch (status) {
    case Status::ok:
      return IBV_WC_SUCCESS;
    case Status::flushed:
      return IBV_WC_WR_FLUSH_ERR;
    case Status::local_fault:
    case Status::unsupported:
    case Status::bad_address_handle:
      return IBV_WC_LOC_QP_OP_ERR;
    case Status::bad_local_key:
      return IBV_WC_LOC_PROT_ERR;
    case Status::too_long:
      return IBV_WC_LOC_LEN_ERR;
    case Status::bad_remote_key:
      return IBV_WC_REM_ACCESS_ERR;
    case Status::no_queue_pair:
      return IBV_WC_REM_INV_RD_REQ_ERR;
    case Status::not_ready:
      return IBV_WC_RNR_RETRY_EXC_ERR;
    case Status::too_long_for_peer:
    case Status::feature_mismatch:
      return IBV_WC_REM_INV_REQ_ERR;
    case Status::bad_peer_status:
      return IBV_WC_BAD_RESP_ERR;
    case Status::stopped_answering:
    case Status::never_answered:
      return IBV_WC_RESP_TIMEOUT_ERR;
    case Status::unknown_to_peer:
      return IBV_WC_REM_OP_ERR;
  }
  return IBV_WC_GENERAL_ERR;
}

int poll_next(ibv_cq_ex* handle) {
  CompletionQueue& queue = object(handle);
  Adapter& adapter = *queue.adapter;
  if (queue.entry->unread == 0 || !is_ours(adapter)) return ENOENT;
  const std::lock_guard lock(adapter.mutex);
  const std::optional<Completion> taken = adapter.take_completion(queue);
  if (!taken) return ENOENT;
  const Completion& first = queue.polled = *taken;
  // rdma-core consumes a destroyed queue pair's completion and gives EINVAL. An unsolicited one
  // names no work request, so rdma-core takes it for that of any queue pair with the same number.
  if (first.details.unsolicited) {
    if (adapter.queue_pairs[first.details.queue_pair] == nullptr) return EINVAL;
  } else if (first.queue_pair == nullptr) {
    return EINVAL;
  } else {
    --(first.inbound ? first.queue_pair->receives_open : first.queue_pair->sends_open);
  }
  queue.wr_id = first.id;
  queue.status = verbs_status(first.details.status);
  return 0;
}

int poll_first(ibv_cq_ex* handle, ibv_poll_cq_attr* /*attributes*/) {
  Adapter& adapter = *object(handle).adapter;
  if (adapter.waiting_count > 0 && is_ours(adapter)) {
    const std::lock_guard lock(adapter.mutex);
    adapter.advance();
  }
  return poll_next(handle);
}

const Arrival& details(auto* queue) { return object(queue).polled.details; }

}  // namespace

void install_data_path(ibv_context& context) { context.ops.post_recv = post_receives; }

void install_data_path(QueuePair& pair) {
  using std::uint32_t, std::uint64_t;
  pair.wr_start = [](ibv_qp_ex*) {};
  pair.wr_complete = finish_batch;
  pair.wr_abort = [](ibv_qp_ex* self) {
    refuse_batch(object(self), ECANCELED);
    finish_batch(self);
  };
  pair.wr_send = [](ibv_qp_ex* self) { begin(self, IBV_QP_EX_WITH_SEND, {.kind = Kind::send}); };
  pair.wr_send_imm = [](ibv_qp_ex* self, __be32 immediate) {
    begin(self, IBV_QP_EX_WITH_SEND_WITH_IMM,
          {.kind = Kind::send, .has_immediate = true, .immediate = immediate});
  };
  pair.wr_rdma_read = [](ibv_qp_ex* self, uint32_t key, uint64_t address) {
    begin(self, IBV_QP_EX_WITH_RDMA_READ,
          {.kind = Kind::read, .remote_key = key, .remote_address = address});
  };
  pair.wr_rdma_write = [](ibv_qp_ex* self, uint32_t key, uint64_t address) {
    begin(self, IBV_QP_EX_WITH_RDMA_WRITE,
          {.kind = Kind::write, .remote_key = key, .remote_address = address});
  };
  pair.wr_rdma_write_imm = [](ibv_qp_ex* self, uint32_t key, uint64_t address, __be32 immediate) {
    begin(self, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM,
          {.kind = Kind::write,
           .has_immediate = true,
           .immediate = immediate,
           .remote_key = key,
           .remote_address = address});
  };
  pair.wr_set_sge_list = set_segments;
  pair.wr_set_sge = [](ibv_qp_ex* self, uint32_t key, uint64_t address, uint32_t length) {
    const ibv_sge segment{address, length, key};
    set_segments(self, 1, &segment);
  };
  pair.wr_set_inline_data_list = set_inline;
  pair.wr_set_inline_data = [](ibv_qp_ex* self, void* address, std::size_t length) {
    const ibv_data_buf buffer{address, length};
    set_inline(self, 1, &buffer);
  };
  pair.wr_set_ud_addr = set_address;
}

void install_data_path(CompletionQueue& queue) {
  using std::uint32_t;
  queue.start_poll = poll_first;
  queue.next_poll = poll_next;
  queue.end_poll = [](ibv_cq_ex*) {};
  // Like rdma-core, the emulator reports a read's completion with the opcode of a send, and gives
  // no length for an outbound operation.
  queue.read_opcode = [](ibv_cq_ex* self) {
    const bool write = details(self).write;
    if (object(self).polled.inbound) return write ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    return write ? IBV_WC_RDMA_WRITE : IBV_WC_SEND;
  };
  queue.read_byte_len = [](ibv_cq_ex* self) { return details(self).length; };
  queue.read_vendor_err = [](ibv_cq_ex* self) {
    return static_cast<uint32_t>(details(self).status);
  };
  queue.read_imm_data = [](ibv_cq_ex* self) { return details(self).immediate; };
  queue.read_qp_num = [](ibv_cq_ex* self) -> uint32_t { return details(self).queue_pair; };
  queue.read_src_qp = [](ibv_cq_ex* self) -> uint32_t { return details(self).source_queue_pair; };
  queue.read_wc_flags = [](ibv_cq_ex* self) -> unsigned {
    return details(self).has_immediate ? IBV_WC_WITH_IMM : 0;
  };
  // EFA reports the sender as the number of the receiver's address handle for it. In the emulator,
  // that number is the index of the sender's NIC.
  queue.read_slid = [](ibv_cq_ex* self) -> uint32_t {
    return details(self).source_known ? details(self).source_nic : kUnknownSource;
  };
  queue.wc_read_sgid = [](efadv_cq* self, ibv_gid* gid) {
    if (details(self).source_known) return -ENOENT;
    *gid = gid_of(object(self).adapter->state, details(self).source_nic);
    return 0;
  };
  queue.wc_is_unsolicited = [](efadv_cq* self) -> bool { return details(self).unsolicited; };
}

}  // namespace efa
