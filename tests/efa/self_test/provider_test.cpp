// Tests that libfabric's real efa provider works on the emulated device.
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <cstring>
#include <filesystem>
#include <set>
#include <span>
#include <stdexcept>

#include "common/format.h"
#include "common/text.h"
#include "efa/self_test/processes.h"

namespace efa::test {
namespace {

// The size of each half of an endpoint's buffer: slot 0 is the source of transfers, and slot 1
// their destination. It is large enough that the efa fabric moves a message of this size by RDMA
// read.
constexpr std::size_t kSlot = 3 << 19;

void require(ssize_t result, const char* call) {
  if (result < 0) throw std::runtime_error(weft::formatted("{}: {}", call, result));
}

fi_info* discover(const std::string& fabric, std::uint64_t capabilities) {
  fi_info* hints = fi_allocinfo();
  hints->caps = capabilities;
  hints->mode = FI_CONTEXT | FI_CONTEXT2 | (Machine().hardware().unsolicited ? 0 : FI_RX_CQ_DATA);
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup("efa");
  hints->fabric_attr->name = strdup(fabric.c_str());
  fi_info* found = nullptr;
  fi_getinfo(FI_VERSION(1, 18), nullptr, nullptr, 0, hints, &found);
  fi_freeinfo(hints);
  return found;
}

struct PublishedAddress {
  std::array<char, 64> name;
  std::uint64_t address, key;
};

struct Endpoint {
  Endpoint(const std::string& fabric_name, std::uint64_t capabilities, int nic) {
    fi_info* info = discover(fabric_name, capabilities);
    while (info != nullptr && nic-- > 0) info = info->next;
    if (info == nullptr) throw std::runtime_error("fi_getinfo found nothing");
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fid_mr* region = nullptr;
    fi_av_attr table{.type = FI_AV_TABLE};
    fi_cq_attr format{.format = FI_CQ_FORMAT_DATA};
    require(fi_fabric(info->fabric_attr, &fabric, nullptr), "fi_fabric");
    require(fi_domain(fabric, info, &domain, nullptr), "fi_domain");
    require(fi_av_open(domain, &table, &peers, nullptr), "fi_av_open");
    require(fi_cq_open(domain, &format, &queue, nullptr), "fi_cq_open");
    require(fi_endpoint(domain, info, &endpoint, nullptr), "fi_endpoint");
    require(fi_ep_bind(endpoint, &peers->fid, 0), "binding the addresses");
    require(fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV), "binding the queue");
    require(fi_enable(endpoint), "fi_enable");
    require(fi_mr_reg(domain, memory.data(), memory.size(),
                      FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0,
                      0, 0, &region, nullptr),
            "fi_mr_reg");
    key = fi_mr_desc(region);
    published = {.address = reinterpret_cast<std::uint64_t>(memory.data()),
                 .key = fi_mr_key(region)};
    std::size_t size = published.name.size();
    require(fi_getname(&endpoint->fid, published.name.data(), &size), "fi_getname");
  }

  void poll() {
    fi_cq_data_entry entry{};
    const ssize_t result = fi_cq_read(queue, &entry, 1);
    if (result == -FI_EAGAIN) return pause_for();
    if (result != 1) {
      struct {
        fi_cq_err_entry entry;
        std::array<char, 64> for_newer_versions;
      } error{};
      fi_cq_readerr(queue, &error.entry, 0);
      throw std::runtime_error(weft::formatted("prov_errno {}", error.entry.prov_errno));
    }
    ++completions;
    if ((entry.flags & FI_REMOTE_CQ_DATA) != 0) immediate = entry.data;
  }
  void post(const auto& call) {
    ssize_t result = 0;
    while ((result = call(&contexts.at(posts % contexts.size()))) == -FI_EAGAIN) poll();
    require(result, "posting");
    ++posts;
  }
  char* slot(int index) { return memory.data() + index * kSlot; }

  std::string memory = std::string(2 * kSlot, 0);
  fid_av* peers = nullptr;
  fid_cq* queue = nullptr;
  fid_ep* endpoint = nullptr;
  void* key = nullptr;
  PublishedAddress published;
  std::array<fi_context2, 64> contexts{};
  std::size_t posts = 0, completions = 0;
  std::uint64_t immediate = 0;
};

struct Rendezvous {
  std::array<PublishedAddress, 2> addresses;
  std::atomic<int> arrivals;
};

std::string pattern(std::size_t seed, std::size_t size) {
  std::string bytes(size, 0);
  for (std::size_t i = 0; i < size; ++i) bytes[i] = static_cast<char>(seed + i % 251);
  return bytes;
}

// Each rank moves its slot 0 into its peer's slot 1 by every kind of operation that the fabric has.
// If there is only one rank, it is its own peer.
void exchange(const std::string& fabric, Rendezvous& rendezvous, int rank, int ranks) {
  const bool direct = fabric == "efa-direct";
  Endpoint e(fabric, FI_MSG | FI_RMA | (direct ? 0 : FI_TAGGED), rank);
  int arrivals_due = 0;
  const auto barrier = [&] {
    ++rendezvous.arrivals;
    for (arrivals_due += ranks; rendezvous.arrivals < arrivals_due;) e.poll();
  };
  rendezvous.addresses.at(rank) = e.published;
  barrier();
  const int other = ranks - 1 - rank;
  const PublishedAddress& remote = rendezvous.addresses.at(other);
  fi_addr_t peer = 0;
  ASSERT_EQ(fi_av_insert(e.peers, remote.name.data(), 1, &peer, 0, nullptr), 1);

  std::size_t expected = 0;
  const auto check = [&](const char* what, std::size_t size, int completions, const auto& start) {
    pattern(expected + rank, size).copy(e.slot(0), size);
    const std::string wanted = pattern(expected + other, size);
    barrier();
    start();
    for (expected += completions; e.completions < expected;) e.poll();
    EXPECT_TRUE(std::string_view(e.slot(1), size) == wanted) << what << " of " << size;
    barrier();
  };
  for (const std::size_t size : {std::size_t{1}, std::size_t{33}, std::size_t{8000}, kSlot}) {
    const auto receive = [&](void* c) {
      return fi_recv(e.endpoint, e.slot(1), size, e.key, FI_ADDR_UNSPEC, c);
    };
    if (!direct || size <= kMaxSend) {
      check("a send", size, 2, [&] {
        e.post([&](void* c) { return fi_send(e.endpoint, e.slot(0), size, e.key, peer, c); });
        e.post(receive);
      });
    }
    if (!direct) {
      check("a tagged send", size, 2, [&] {
        e.post([&](void* c) { return fi_tsend(e.endpoint, e.slot(0), size, e.key, peer, 7, c); });
        e.post([&](void* c) {
          return fi_trecv(e.endpoint, e.slot(1), size, e.key, FI_ADDR_UNSPEC, 7, 0, c);
        });
      });
    }
    check("a write", size, 2, [&] {
      if (direct && !Machine().hardware().unsolicited) e.post(receive);
      e.post([&](void* c) {
        return fi_writedata(e.endpoint, e.slot(0), size, e.key, size, peer, remote.address + kSlot,
                            remote.key, c);
      });
    });
    EXPECT_EQ(e.immediate, size);
    check("a read", size, 1, [&] {
      e.post([&](void* c) {
        return fi_read(e.endpoint, e.slot(1), size, e.key, peer, remote.address, remote.key, c);
      });
    });
  }
}

void exchange_on(const std::string& profile, const std::string& fabric) {
  for (const int ranks : {1, 2}) {
    on_both_paths({"--profile", profile, "--nics=2", "--receive-depth=256"},
                  [&](const Machine& machine) {
                    setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
                    auto& rendezvous = shared<Rendezvous>();
                    Child first([&] { exchange(fabric, rendezvous, 0, ranks); });
                    if (ranks == 2) exchange(fabric, rendezvous, 1, ranks);
                    EXPECT_EQ(first.end(), 0);
                    const Counters counters = machine.counters(0);
                    EXPECT_GT(counters.bytes_received, 2 * kSlot);
                    EXPECT_EQ(counters.writes > 0, machine.hardware().write);
                    EXPECT_EQ(counters.reads > 0, machine.hardware().read);
                  });
  }
}

TEST(Provider, CarriesEveryOperationOnTheEfaFabric) {
  for (const char* profile : {"g5", "p4d", "p5", "p5en"}) exchange_on(profile, "efa");
}

TEST(Provider, CarriesEveryOperationOnTheDirectFabric) {
  if (fi_version() < FI_VERSION(2, 3)) GTEST_SKIP() << "needs libfabric 2.3's efa-direct";
  exchange_on("p5en", "efa-direct");
  // Before libfabric 2.4, efa-direct offers RDMA only on a NIC with unsolicited write receive.
  if (fi_version() >= FI_VERSION(2, 4)) exchange_on("p5", "efa-direct");
}

TEST(Provider, TakesTheDirectPathWhereverItWouldOnHardware) {
  const auto expect_direct = [](const char* profile, const char* fabric, bool direct) {
    on_both_paths({"--profile", profile, "--nics=1"}, [&](const Machine& machine) {
      const Endpoint endpoint(fabric, FI_MSG | FI_RMA, 0);
      const Mapping state = open_state(weft::environment(kMachineVariable));
      EXPECT_EQ(state->completion_queues[0].direct, direct && machine.hardware().direct_path)
          << fabric;
    });
  };
  expect_direct("p4d", "efa", false);
  expect_direct("p5en", "efa", fi_version() >= FI_VERSION(2, 4));
  if (fi_version() >= FI_VERSION(2, 3)) expect_direct("p5en", "efa-direct", true);
}

TEST(Provider, ReportsTheNicsOfEachProfileWithTheirIdAndSpeed) {
  struct Row {
    const char *profile, *device_id;
    std::size_t nics, gigabits;
  };
  for (const Row& row :
       {Row{"g5", "0xefa0", 1, 100}, Row{"p4d", "0xefa0", 4, 100}, Row{"p5", "0xefa1", 32, 100},
        Row{"p5en", "0xefa2", 16, 200}, Row{"p6-b200", "0xefa3", 8, 400}}) {
    on({"--profile", row.profile}, [&](const Machine& machine) {
      std::set<std::string> names;
      for (const fi_info* info = discover("efa", FI_MSG); info != nullptr; info = info->next) {
        const fi_pci_attr& pci = info->nic->bus_attr->attr.pci;
        EXPECT_TRUE(std::filesystem::exists(
            weft::formatted("{}/bus/pci/devices/0000:{:02x}:{:02x}.0/infiniband/{}/node_guid",
                            machine.environment().at("SYSFS_PATH"), pci.bus_id, pci.device_id,
                            info->nic->device_attr->name)));
        EXPECT_STREQ(info->nic->device_attr->device_id, row.device_id);
        // libfabric 1.x knows no lane faster than 25 Gb/s, and reports a speed of zero for one.
        const bool known = row.gigabits == 100 || FI_MAJOR(fi_version()) > 1;
        EXPECT_EQ(info->nic->link_attr->speed, known ? row.gigabits * 1'000'000'000 : 0);
        names.insert(info->domain_attr->name);
      }
      EXPECT_EQ(names.size(), row.nics);
      EXPECT_TRUE(names.contains(machine.nic_name(0) + "-rdm"));
    });
  }
}

}  // namespace
}  // namespace efa::test
