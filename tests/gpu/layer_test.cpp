// Tests the FI_HMEM layer in tests/gpu/layer, with a small libfabric client that can make each
// mistake that the layer must catch.
#include <gmock/gmock.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <cstring>

#include "efa/self_test/processes.h"
#include "gpu/application.h"
#include "gpu/layer/newer_libfabric.h"
#include "gpu/stand_in.h"

namespace weft::gpu {
namespace {

using Bytes = std::span<std::byte>;
using testing::Each;

constexpr std::byte kOld{0}, kNew{1};

void ok(ssize_t result, const char* call) {
  if (result < 0) throw std::runtime_error(call + (": " + std::to_string(result)));
}

struct Choices {
  const char* fabric = "efa-direct";
  std::uint32_t api = FI_VERSION(1, 20);
  int mr_mode = FI_MR_HMEM;
  bool forbids_cuda = true;
  int nic = 0;
};

// An fi_mr_attr with zeroed room for the fields that later versions of libfabric have added.
struct Attributes : fi_mr_attr {
  std::array<std::uint64_t, 8> later{};
};

// A libfabric client with one endpoint, whose only peer is itself.
class Client {
 public:
  explicit Client(const Choices& choices = {}) {
    fi_info* hints = fi_allocinfo();
    hints->caps =
        FI_MSG | FI_RMA | FI_HMEM | (choices.fabric == std::string("efa") ? FI_TAGGED : 0);
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | choices.mr_mode;
    hints->fabric_attr->name = strdup(choices.fabric);
    fi_info* info = nullptr;
    ok(fi_getinfo(choices.api, nullptr, nullptr, 0, hints, &info), "fi_getinfo");
    for (int nic = 0; nic < choices.nic; ++nic) info = info->next;
    EXPECT_TRUE((info->caps & FI_HMEM) && (info->domain_attr->mr_mode & FI_MR_HMEM));

    fid_fabric* fabric = nullptr;
    fid_av* peers = nullptr;
    fi_av_attr table{.type = FI_AV_TABLE};
    fi_cq_attr format{.format = FI_CQ_FORMAT_DATA};
    ok(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
    ok(fi_domain(fabric, info, &domain_, nullptr), "fi_domain");
    ok(fi_av_open(domain_, &table, &peers, nullptr), "fi_av_open");
    ok(fi_cq_open(domain_, &format, &queue_, nullptr), "fi_cq_open");
    ok(fi_endpoint(domain_, info, &endpoint, nullptr), "fi_endpoint");
    ok(fi_ep_bind(endpoint, &peers->fid, 0), "fi_ep_bind");
    ok(fi_ep_bind(endpoint, &queue_->fid, FI_SEND | FI_RECV), "fi_ep_bind");
    if (choices.forbids_cuda) forbid(kCudaApiPermitted);
    // The option numbered after kCudaApiPermitted is FI_OPT_SHARED_MEMORY_PERMITTED. Forbidding
    // shared memory makes the client's transfers to itself go through the NIC.
    forbid(kCudaApiPermitted + 1);
    ok(fi_enable(endpoint), "fi_enable");
    std::array<char, 64> name{};
    std::size_t size = name.size();
    ok(fi_getname(&endpoint->fid, name.data(), &size), "fi_getname");
    ok(fi_av_insert(peers, name.data(), 1, &self, 0, nullptr) - 1, "fi_av_insert");
  }

  void forbid(int option) const {
    const bool no = false;
    ok(fi_setopt(&endpoint->fid, FI_OPT_ENDPOINT, option, &no, sizeof no), "fi_setopt");
  }

  // Registers an iovec, or a DmaBuf if the flags say so. If `gpu` is -1, the range is registered as
  // host memory.
  fid_mr* add(const void* range, int gpu, std::uint64_t flags) const {
    Attributes attributes{};
    attributes.mr_iov = static_cast<const iovec*>(range);
    attributes.iov_count = 1;
    attributes.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
    attributes.iface = gpu < 0 ? FI_HMEM_SYSTEM : FI_HMEM_CUDA;
    attributes.device.cuda = gpu;
    fid_mr* region = nullptr;
    ok(fi_mr_regattr(domain_, &attributes, flags, &region), "fi_mr_regattr");
    return region;
  }
  fid_mr* add(Bytes bytes, int gpu) const {
    const iovec range{bytes.data(), bytes.size()};
    return add(&range, gpu, 0);
  }

  // Posts an operation by calling `post`, and then polls until `completions` operations have
  // completed.
  void finish(int completions, const std::function<ssize_t(void* context)>& post) {
    ssize_t result = 0;
    while ((result = post(&contexts_.at(posts_))) == -FI_EAGAIN) completions -= poll();
    ok(result, "posting");
    ++posts_;
    while (completions > 0) completions -= poll();
  }

  void flush(Bytes memory, fid_mr* region) {
    fid_mr* sink = add(sink_, -1);
    finish(1, [&](void* context) {
      return fi_read(endpoint, sink_.data(), sink_.size(), fi_mr_desc(sink), self,
                     address_of(memory.data()), fi_mr_key(region), context);
    });
  }

  fid_ep* endpoint = nullptr;
  fi_addr_t self = 0;

 private:
  int poll() {
    fi_cq_data_entry entry{};
    const ssize_t result = fi_cq_read(queue_, &entry, 1);
    if (result == -FI_EAGAIN) return 0;
    ok(result, "fi_cq_read");
    return 1;
  }

  fid_domain* domain_ = nullptr;
  fid_cq* queue_ = nullptr;
  std::array<fi_context2, 16> contexts_{};
  std::size_t posts_ = 0;
  std::array<std::byte, 4> sink_{};
};

class Layer : public testing::Test {
 protected:
  void SetUp() override {
    if (!efa::Machine::is_present()) GTEST_SKIP() << "it needs the emulated EFA device";
  }
  static void in_child(const std::function<void()>& body) {
    EXPECT_EQ(efa::test::Child(body).end(), 0);
  }
};

TEST_F(Layer, AWriteShowsOnlyAfterALoopbackReadOnItsOwnNic) {
  for (const char* fabric : {"efa-direct", "efa"}) {
    in_child([&] {
      const Application application;
      Client writer({.fabric = fabric}), bystander({.fabric = fabric, .nic = 1});
      const Bytes target = application.allocate(5000);
      std::vector source(target.size(), kNew);
      fid_mr *from = writer.add(source, -1), *to = writer.add(target, application.gpu());
      writer.finish(1, [&](void* context) {
        return fi_write(writer.endpoint, source.data(), source.size(), fi_mr_desc(from),
                        writer.self, address_of(target.data()), fi_mr_key(to), context);
      });
      bystander.flush(target, bystander.add(target, application.gpu()));
      EXPECT_THAT(application.read(target), Each(kOld)) << fabric;
      writer.flush(target, to);
      EXPECT_THAT(application.read(target), Each(kNew)) << fabric;
    });
  }
}

TEST_F(Layer, ATaggedMessageNeedsAFlushAtAnySize) {
  in_child([] {
    const Application application;
    Client client({.fabric = "efa"});
    for (const std::size_t size : {8, 20'000, 1'500'000}) {
      std::vector on_host(size, kNew);
      const Bytes on_device = application.allocate(size), target = application.allocate(size);
      application.write(on_device, on_host);
      // The longest message goes by RDMA read. Its source is host memory, because a read from the
      // same GPU would itself act as a flush.
      const bool is_read = size > 1'000'000;
      const Bytes source = is_read ? on_host : on_device;
      fid_mr *from = client.add(source, is_read ? -1 : application.gpu()),
             *to = client.add(target, application.gpu());
      client.finish(0, [&](void* context) {
        return fi_trecv(client.endpoint, target.data(), size, fi_mr_desc(to), FI_ADDR_UNSPEC, 7, 0,
                        context);
      });
      client.finish(2, [&](void* context) {
        return fi_tsend(client.endpoint, source.data(), size, fi_mr_desc(from), client.self, 7,
                        context);
      });
      EXPECT_TRUE(application.read(target) == std::vector(size, kOld)) << size;
      client.flush(target, to);
      EXPECT_TRUE(application.read(target) == std::vector(size, kNew)) << size;
    }
  });
}

TEST_F(Layer, RefusesTheFeaturesAndRegistrationsThatItsSettingsName) {
  in_child([] {
    const Application application;
    const Client client;
    const Bytes memory = application.map(1);
    const UniqueFd exported = must(must(gpu::find_accelerator())->export_dma_buf(memory));
    const DmaBuf part{exported.number(), 100, 200, memory.data()};
    setenv("STAND_IN_GPU_REFUSE", "plain", 1);
    EXPECT_ANY_THROW(client.add(memory, application.gpu()));
    client.add(&part, application.gpu(), kDmaBufFlag);
    setenv("STAND_IN_GPU_REFUSE", "dma-buf,hmem", 1);
    EXPECT_ANY_THROW(client.add(&part, application.gpu(), kDmaBufFlag));
    EXPECT_ANY_THROW(Client{});
    client.add(memory, application.gpu());
    setenv("STAND_IN_GPU_REGIONS", "2", 1);
    EXPECT_ANY_THROW(client.add(memory, application.gpu()));
  });
}

TEST_F(Layer, AbortsAProcessThatSetsUpFiHmemWrongly) {
  EXPECT_DEATH(Client({.mr_mode = 0}), "without FI_MR_HMEM");
  EXPECT_DEATH(Client({.forbids_cuda = false}), "FI_OPT_CUDA_API_PERMITTED has not been set");
  EXPECT_DEATH(Client().forbid(kCudaApiPermitted), "enabled already");
}

TEST_F(Layer, AbortsAProcessThatMisusesDeviceMemory) {
  enum Mistake { as_host, as_device, other_gpu, old_api, base, offset, inject, descriptor };
  const auto make = [](Mistake mistake) {
    const Application application;
    const Client client({.api = FI_VERSION(1U, mistake == old_api ? 19U : 20U)});
    const Bytes memory = application.map(1);
    std::vector on_host(64, kOld);
    const int gpu = application.gpu();
    const UniqueFd exported = must(must(gpu::find_accelerator())->export_dma_buf(memory));
    const DmaBuf part{exported.number(), mistake == offset ? memory.size() : 0, 64,
                      memory.data() + (mistake == base ? 64 : 0)};
    fid_mr* region = client.add(&part, mistake == other_gpu ? gpu - 1 : gpu, kDmaBufFlag);
    if (mistake == as_host) client.add(memory, -1);
    if (mistake == as_device) client.add(on_host, gpu);
    if (mistake == inject) fi_inject(client.endpoint, memory.data(), 8, client.self);
    fi_send(client.endpoint, &memory[64], 8, fi_mr_desc(region), client.self, nullptr);
  };
  EXPECT_DEATH(make(as_host), "device memory is registered as host memory");
  EXPECT_DEATH(make(as_device), "what is registered as device memory is not");
  EXPECT_DEATH(make(other_gpu), "device.cuda is not the GPU");
  EXPECT_DEATH(make(old_api), "FI_MR_DMABUF needs API 1.20");
  EXPECT_DEATH(make(base), "base_addr is not on a page");
  EXPECT_DEATH(make(offset), "reach outside the dma-buf");
  EXPECT_DEATH(make(inject), "device memory is injected");
  EXPECT_DEATH(make(descriptor), "the descriptor is not that of the buffer");
}

}  // namespace
}  // namespace weft::gpu
