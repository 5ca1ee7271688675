// The point-to-point modes on bare libfabric, for --floor. There is one endpoint, and each message
// is one write into a buffer that the sender already knows. Nothing is matched, granted or
// acknowledged, so the figures show the least that a plugin could cost.
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <vector>

#include "common/format.h"
#include "tool/bench/libfabric_provider.h"
#include "tool/bench/pair.h"

namespace weft::bench {
namespace {

struct Closer {
  void operator()(auto* handle) const { fi_close(&handle->fid); }
};
template <class T>
using Handle = std::unique_ptr<T, Closer>;

void check(const char* call, ssize_t result) {
  if (result >= 0) return;
  throw std::runtime_error(
      formatted("{} failed: {}", call, fi_strerror(static_cast<int>(-result))));
}

// Calls one of libfabric's constructors, whose last two parameters are the result and a context,
// and returns an owner for the result.
template <class T>
Handle<T> create(const char* call, auto constructor, auto... arguments) {
  T* handle = nullptr;
  check(call, constructor(arguments..., &handle, nullptr));
  return Handle<T>(handle);
}

// What each rank tells the other so that the other can write to it: the name of its endpoint, and
// the remote address and key of its incoming buffer.
struct Target {
  std::array<char, 256> name;
  std::uint64_t address, key;
};

class LibfabricPair final : public Pair {
 public:
  explicit LibfabricPair(Job& job)
      : job_(job),
        info_(choose_libfabric_provider(job.options.device)),
        buffers_(job),
        contexts_(buffers_.slots.connections * buffers_.slots.per_connection) {
    for (fi_context2& context : contexts_) free_contexts_.push_back(&context);
    open_endpoint();
    outgoing_ = register_buffer(buffers_.outgoing, FI_WRITE, 1);
    incoming_ = register_buffer(buffers_.incoming, FI_REMOTE_WRITE, 2);
    exchange_addresses();
  }

  TransportInfo transport() const override {
    return {info_->fabric_attr->prov_name,
            formatted("libfabric {}.{}", FI_MAJOR(fi_version()), FI_MINOR(fi_version())),
            info_->domain_attr->name};
  }

  const PairBuffers& buffers() const override { return buffers_; }

  void ping_pong(std::size_t bytes, std::size_t count) override {
    const bool serves = job_.bootstrap.rank() == 0;
    for (std::size_t message = 0; message < count; ++message) {
      if (!serves) await_arrivals(1);
      write(buffers_.slots.offset(0, message), bytes);
      if (serves) await_arrivals(1);
    }
    await_writes();
  }

  void send(std::size_t bytes, std::size_t count) override {
    for (std::size_t message = 0; message < count * job_.options.group; ++message) {
      for (std::size_t connection = 0; connection < buffers_.slots.connections; ++connection) {
        write(buffers_.slots.offset(connection, message), bytes);
      }
    }
    await_writes();
  }

  void receive(std::size_t /*bytes*/, std::size_t count) override {
    await_arrivals(count * job_.options.group * buffers_.slots.connections);
  }

  // The TCP providers complete a write while its bytes may still be in their own queue, so the
  // sender must keep polling until the receiver has them all.
  void progress_while_waiting() override { read_completions(); }

 private:
  void open_endpoint() {
    fi_av_attr av_attributes{.type = FI_AV_TABLE};
    fi_cq_attr cq_attributes{.size = info_->tx_attr->size + info_->rx_attr->size,
                             .format = FI_CQ_FORMAT_DATA};
    fabric_ = create<fid_fabric>("fi_fabric", fi_fabric, info_->fabric_attr);
    domain_ = create<fid_domain>("fi_domain", fi_domain, fabric_.get(), info_.get());
    peers_ = create<fid_av>("fi_av_open", fi_av_open, domain_.get(), &av_attributes);
    completions_ = create<fid_cq>("fi_cq_open", fi_cq_open, domain_.get(), &cq_attributes);
    endpoint_ = create<fid_ep>("fi_endpoint", fi_endpoint, domain_.get(), info_.get());
    check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &peers_->fid, 0));
    check("fi_ep_bind", fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV));
    check("fi_enable", fi_enable(endpoint_.get()));
  }

  Handle<fid_mr> register_buffer(const Buffer& buffer, std::uint64_t access, std::uint64_t key) {
    return create<fid_mr>("fi_mr_reg", fi_mr_reg, domain_.get(), buffer.bytes().data(),
                          buffer.bytes().size(), access, 0U, key, 0U);
  }

  void exchange_addresses() {
    Target mine{.key = fi_mr_key(incoming_.get())};
    if ((info_->domain_attr->mr_mode & FI_MR_VIRT_ADDR) != 0) {
      mine.address = reinterpret_cast<std::uintptr_t>(buffers_.incoming.bytes().data());
    }
    std::size_t length = mine.name.size();
    check("fi_getname", fi_getname(&endpoint_->fid, mine.name.data(), &length));
    target_ = job_.bootstrap.gather(mine)[1 - job_.bootstrap.rank()];
    if (fi_av_insert(peers_.get(), target_.name.data(), 1, &peer_, 0, nullptr) != 1) {
      throw std::runtime_error("fi_av_insert refused the other rank's address");
    }
  }

  void write(std::size_t offset, std::size_t bytes) {
    while (!try_write(offset, bytes)) poll();
    job_.watchdog.advanced();
  }

  bool try_write(std::size_t offset, std::size_t bytes) {
    const std::byte* source = buffers_.outgoing.bytes().subspan(offset, bytes).data();
    const std::uint64_t address = target_.address + offset;
    ssize_t result = -FI_EAGAIN;
    // A small write is injected, which needs no completion, but only if the provider runs over IP.
    // EFA reports an inject size too, but its size applies to sends and not to writes.
    if (runs_over_ip(*info_) && bytes <= info_->tx_attr->inject_size) {
      result = fi_inject_writedata(endpoint_.get(), source, bytes, 0, peer_, address, target_.key);
    } else if (!free_contexts_.empty()) {
      result = fi_writedata(endpoint_.get(), source, bytes, fi_mr_desc(outgoing_.get()), 0, peer_,
                            address, target_.key, free_contexts_.back());
      if (result == 0) free_contexts_.pop_back();
    }
    if (result != -FI_EAGAIN) check("posting a write", result);
    return result == 0;
  }

  void await_arrivals(std::size_t count) {
    awaited_ += count;
    while (arrived_ < awaited_) poll();
  }

  void await_writes() {
    while (free_contexts_.size() < contexts_.size()) poll();
  }

  void poll() { job_.backoff.after_pass(read_completions()); }

  bool read_completions() {
    constexpr std::size_t kBatch = 64;
    std::array<fi_cq_data_entry, kBatch> entries;
    const ssize_t count = fi_cq_read(completions_.get(), entries.data(), kBatch);
    if (count == -FI_EAGAIN) return false;
    if (count == -FI_EAVAIL) {
      fi_cq_err_entry failure{};
      check("fi_cq_readerr", fi_cq_readerr(completions_.get(), &failure, 0));
      check("a write", -failure.err);
    }
    check("fi_cq_read", count);
    for (const fi_cq_data_entry& entry : std::span(entries).first(count)) {
      if ((entry.flags & FI_REMOTE_WRITE) != 0) {
        ++arrived_;
      } else {
        free_contexts_.push_back(static_cast<fi_context2*>(entry.op_context));
      }
    }
    return count > 0;
  }

  Job& job_;
  Info info_;
  PairBuffers buffers_;
  // One libfabric context for each write that may be in flight.
  std::vector<fi_context2> contexts_;
  std::vector<fi_context2*> free_contexts_;

  Handle<fid_fabric> fabric_;
  Handle<fid_domain> domain_;
  Handle<fid_mr> outgoing_, incoming_;
  Handle<fid_av> peers_;
  Handle<fid_cq> completions_;
  Handle<fid_ep> endpoint_;

  Target target_{};
  fi_addr_t peer_ = FI_ADDR_UNSPEC;
  // The numbers of the other rank's writes that have arrived, and that have been waited for, since
  // the endpoint opened. They are never reset, because the first writes of one transfer can arrive
  // while this rank is still in the barrier before that transfer.
  std::size_t arrived_ = 0;
  std::size_t awaited_ = 0;
};

}  // namespace

std::unique_ptr<Pair> make_libfabric_pair(Job& job) {
  job.watchdog.expect("libfabric to open an endpoint");
  return std::make_unique<LibfabricPair>(job);
}

}  // namespace weft::bench
