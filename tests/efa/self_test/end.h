// The ends of a connection between emulated NICs, with which tests post and poll without libfabric.
#pragma once

#include <infiniband/efadv.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "common/pages.h"
#include "efa/self_test/processes.h"
#include "efa/self_test/rings.h"

namespace efa::test {

using Clock = std::chrono::steady_clock;

inline constexpr int kAllAccess =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
inline constexpr std::uint32_t kSize = 1 << 20, kKey = 0x1234;
inline const Options kTwoNics{"--nics=2", "--timeout-ms=20"};

struct Address {
  ibv_gid gid;
  std::uint32_t number, key, memory_key;
  std::uint64_t memory;
};

struct Done {
  std::uint64_t id;
  std::uint32_t status, length, immediate, source;
};

struct EndOptions {
  std::uint32_t depth = 64, completions = 256;
  std::uint8_t retries = 7;
  std::uint16_t flags = 0;
  std::uint32_t key = kKey;
};

inline ibv_context* open_nic(int nic) {
  ibv_device** const list = ibv_get_device_list(nullptr);
  ibv_context* const context = ibv_open_device(list[nic]);
  ibv_free_device_list(list);
  return context;
}

// One end of a connection: a queue pair with its own domain, completion queue and registered
// buffer. Like libfabric, it takes the direct path if the machine has one.
struct End {
  explicit End(int nic, const EndOptions& settings = {}) : context(open_nic(nic)) {
    domain = ibv_alloc_pd(context);
    region = ibv_reg_mr(domain, bytes, kSize, kAllAccess);
    open(settings);
  }

  // Makes a new completion queue and queue pair, in the same domain as any earlier ones.
  void open(const EndOptions& settings = {}) {
    queue = make_queue(settings);
    pair = ibv_qp_to_qp_ex(make_pair(settings));
    rings = Rings::of(&pair->qp_base);
    for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      ibv_qp_attr step{.qp_state = state, .qkey = settings.key, .rnr_retry = settings.retries};
      EXPECT_EQ(ibv_modify_qp(&pair->qp_base, &step, IBV_QP_STATE | IBV_QP_QKEY | IBV_QP_RNR_RETRY),
                0);
    }
    address = {.number = pair->qp_base.qp_num,
               .key = settings.key,
               .memory_key = region->rkey,
               .memory = reinterpret_cast<std::uint64_t>(bytes)};
    EXPECT_EQ(ibv_query_gid(context, 1, 0, &address.gid), 0);
  }

  ibv_cq_ex* make_queue(const EndOptions& settings = {}) const {
    ibv_cq_init_attr_ex size{.cqe = settings.completions};
    efadv_cq_init_attr plain{};
    return efadv_create_cq(context, &size, &plain, sizeof(plain));
  }

  int destroy_pair() { return ibv_destroy_qp(&pair->qp_base); }

  ibv_qp* make_pair(const EndOptions& settings = {}) const {
    ibv_qp_init_attr_ex attributes{
        .send_cq = ibv_cq_ex_to_cq(queue),
        .recv_cq = ibv_cq_ex_to_cq(queue),
        .cap = {settings.depth, settings.depth, 2, 1, kMaxInline},
        .qp_type = IBV_QPT_DRIVER,
        .sq_sig_all = 1,
        .pd = domain,
        .send_ops_flags = IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_RDMA_READ |
                          IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM};
    efadv_qp_init_attr extra{.flags = settings.flags};
    return efadv_create_qp_ex(context, &attributes, &extra, sizeof(extra));
  }

  void set_peer(const Address& other) {
    peer = other;
    ibv_ah_attr attributes{.grh = {.dgid = other.gid}};
    address_handle = ibv_create_ah(domain, &attributes);
    efadv_ah_attr described{};
    EXPECT_EQ(efadv_query_ah(address_handle, &described, sizeof(described)), 0);
    address_handle_number = described.ahn;
  }
  void connect_to(End& other) {
    set_peer(other.address);
    other.set_peer(address);
  }

  int receive(std::uint32_t length = kMaxSend, std::uint32_t offset = 0) {
    if (rings) {
      rings->receives.write(
          {.address = address.memory + offset,
           .length = static_cast<std::uint16_t>(length),
           .key = (address.memory_key & kLocalKeyMask) | ReceiveDescriptor::kLastSegment},
          offset);
      rings->receives.ring_doorbell();
      return 0;
    }
    ibv_sge segment{address.memory + offset, length, address.memory_key};
    ibv_recv_wr request{.wr_id = offset, .sg_list = &segment, .num_sge = 1}, *refused = nullptr;
    return ibv_post_recv(&pair->qp_base, &request, &refused);
  }

  enum Verb : std::uint8_t { kSend, kInline, kWrite, kNotify, kRead };
  SendDescriptor descriptor_for(Verb verb, std::uint32_t length, std::uint32_t offset) const {
    const Buffer local{length, address.memory_key & kLocalKeyMask, address.memory + offset};
    SendDescriptor request{.target_queue_pair = static_cast<std::uint16_t>(peer.number),
                           .count = 1,
                           .immediate = offset,
                           .address_handle = address_handle_number,
                           .qkey = peer.key,
                           .buffers = {local}};
    if (verb == kInline) {
      request.control = SendDescriptor::kInline;
      request.count = static_cast<std::uint16_t>(length);
      std::memcpy(request.buffers.data(), bytes + offset, std::min(length, kMaxInline));
    } else if (verb != kSend) {
      request.control = static_cast<std::uint8_t>(verb == kRead ? Opcode::read : Opcode::write);
      if (verb == kNotify) request.control |= SendDescriptor::kHasImmediate;
      request.buffers = {Buffer{length, peer.memory_key, peer.memory + offset}, local};
    }
    return request;
  }
  int post(Verb verb, std::uint32_t length, std::uint32_t offset = 0) {
    if (rings) {
      rings->sends.write(descriptor_for(verb, length, offset), offset);
      rings->sends.ring_doorbell();
      return 0;
    }
    ibv_wr_start(pair);
    pair->wr_id = offset;
    if (verb == kSend || verb == kInline) ibv_wr_send(pair);
    if (verb == kWrite) ibv_wr_rdma_write(pair, peer.memory_key, peer.memory + offset);
    if (verb == kNotify) ibv_wr_rdma_write_imm(pair, peer.memory_key, peer.memory + offset, offset);
    if (verb == kRead) ibv_wr_rdma_read(pair, peer.memory_key, peer.memory + offset);
    if (verb == kInline) {
      ibv_wr_set_inline_data(pair, bytes + offset, length);
    } else {
      ibv_wr_set_sge(pair, address.memory_key, address.memory + offset, length);
    }
    ibv_wr_set_ud_addr(pair, address_handle, peer.number, peer.key);
    return ibv_wr_complete(pair);
  }

  std::optional<Done> poll() {
    if (rings) {
      const auto entry = rings->poll();
      if (!entry) return std::nullopt;
      const bool inbound = (entry->flags & CompletionDescriptor::kInbound) != 0;
      return Done{inbound ? rings->receives.id_of(*entry) : rings->sends.id_of(*entry),
                  entry->status, entry->length, entry->immediate, entry->address_handle};
    }
    ibv_poll_cq_attr plain{};
    if (ibv_start_poll(queue, &plain) != 0) return std::nullopt;
    const Done done{queue->wr_id, ibv_wc_read_vendor_err(queue), ibv_wc_read_byte_len(queue),
                    ibv_wc_read_imm_data(queue), ibv_wc_read_slid(queue)};
    EXPECT_EQ(queue->status == IBV_WC_SUCCESS, done.status == 0);
    ibv_end_poll(queue);
    return done;
  }
  Done wait() {
    std::optional<Done> done;
    until([&] { return (done = poll()).has_value(); });
    return *done;
  }
  std::uint32_t outcome(Verb verb, std::uint32_t length, std::uint32_t offset = 0) {
    EXPECT_EQ(post(verb, length, offset), 0);
    return wait().status;
  }
  bool stays_quiet() {
    for (int i = 0; i < 30; ++i, pause_for(200)) {
      if (poll()) return false;
    }
    return true;
  }

  void fill(char value) { std::memset(bytes, value, kSize); }
  std::ptrdiff_t count(char value) const { return std::count(bytes, bytes + kSize, value); }

  weft::Pages pages{kSize};
  char* bytes = reinterpret_cast<char*>(pages.bytes().data());
  ibv_context* context;
  ibv_pd* domain;
  ibv_cq_ex* queue;
  ibv_mr* region;
  ibv_qp_ex* pair;
  ibv_ah* address_handle = nullptr;
  std::uint16_t address_handle_number = 0;
  std::optional<Rings> rings;
  Address address, peer{};
};
using enum End::Verb;

using PairTest = std::function<void(const Machine&, End&, End&)>;
// Runs the body with two connected ends, on NICs 0 and 1 of a new machine.
inline void with_one_pair(const PairTest& body, const EndOptions& settings = {},
                          Options options = {}) {
  options.insert(options.begin(), kTwoNics.begin(), kTwoNics.end());
  on(options, [&](const Machine& machine) {
    End a(0, settings), b(1, settings);
    a.connect_to(b);
    body(machine, a, b);
  });
}

// Runs the body as `with_one_pair` does, first on the direct path and then through verbs.
inline void with_pair(const PairTest& body, const EndOptions& settings = {}, Options options = {}) {
  for (const char* path : kPaths) {
    options.emplace_back(path);
    with_one_pair(body, settings, options);
  }
}

}  // namespace efa::test
