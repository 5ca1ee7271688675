// Tests that one binary works over each of libfabric's software providers, and across two versions
// of libfabric.
#include <dlfcn.h>

#include "plugin/harness/log.h"
#include "plugin/harness/session.h"
#include "plugin/harness/traffic.h"

namespace weft::test {
namespace {

// True if libfabric offers any NIC under the current FI_PROVIDER. This function asks libfabric and
// not the plugin, so that a plugin which overlooks the provider fails the test and does not skip
// it.
bool libfabric_offers_anything() {
  using GetInfo = int (*)(std::uint32_t, const char*, const char*, std::uint64_t, void*, void**);
  void* list = nullptr;
  const auto get_info = reinterpret_cast<GetInfo>(find_symbol("fi_getinfo"));
  if (get_info(libfabric_version(), nullptr, nullptr, 0, nullptr, &list) != 0) return false;
  reinterpret_cast<void (*)(void*)>(find_symbol("fi_freeinfo"))(list);
  return true;
}

void exchange_traffic(Session& session, const Rank& rank) {
  for (const bool sending : {rank.index == 0, rank.index == 1}) {
    Connection connection = session.open(rank.peer, sending);
    stream(connection, boundary_plan());
    stream(connection, random_plan(3, 60));
  }
}

// Labels: needs-tcp
TEST(Provider, TcpAndNetBothMeanTheNativeTcpProvider) {
  SKIP_ON_EFA("this is about a provider over TCP");
  for (const char* provider : {"tcp", "net"}) {
    run_pair({.network = {.rails = 2}, .environment = {{"FI_PROVIDER", provider}}}, [](Rank& rank) {
      Session session;
      const std::string line = take_info(abi::kLogInit | abi::kLogNet).at(0);
      EXPECT_TRUE(contains(line, "tcp") || contains(line, "net")) << line;
      EXPECT_FALSE(contains(line, "rxm")) << "it crashes when a target closes mid-write: " << line;
      exchange_traffic(session, rank);
    });
  }
}

// Like EFA, the sockets provider reports a write's length to its target, so the plugin uses only 32
// bits of immediate data. This test therefore covers that format without EFA.
// Labels: needs-tcp
TEST(Provider, SocketsCarriesCheckedTraffic) {
  SKIP_ON_EFA("this is about a provider over TCP");
  run_pair({.network = {.rails = 2}, .environment = {{"FI_PROVIDER", "sockets"}}}, [](Rank& rank) {
    const auto resident = Plugin::load(kLibrary);
    if (!libfabric_offers_anything()) GTEST_SKIP() << "this libfabric has no sockets provider";
    Session session;
    EXPECT_PRED2(contains, take_info(abi::kLogInit | abi::kLogNet).at(0), "sockets");
    exchange_traffic(session, rank);
  });
}

TEST(Provider, ThatDoesNotExistFailsInit) {
  run_alone({.environment = {{"FI_PROVIDER", "absent"}}}, [](Rank&) {
    init_failure();
    expect_one_warning({"FI_PROVIDER", "absent"});
  });
}

// Labels: needs-second-libfabric
TEST(Provider, JoinsEndsOnDifferentVersionsOfLibfabric) {
  const char* folder = std::getenv("OTHER_LIBFABRIC_DIR");
  if (folder == nullptr || *folder == '\0') {
    GTEST_SKIP() << "OTHER_LIBFABRIC_DIR does not name a folder with a second libfabric.so.1";
  }
  run_pair({.network = {.rails = 2}}, [&](Rank& rank) {
    // Rank 1 loads the other libfabric before the plugin. Both copies have the same soname, so the
    // plugin then binds to the one that is already loaded.
    if (rank.index == 1) {
      ASSERT_NE(dlopen((std::string(folder) + "/libfabric.so.1").c_str(), RTLD_NOW), nullptr)
          << dlerror();
    }
    Session session;
    rank.peer.tell(libfabric_version());
    if (rank.peer.hear<std::uint32_t>() == libfabric_version()) {
      GTEST_SKIP() << "OTHER_LIBFABRIC_DIR holds the version that is in use already";
    }
    exchange_traffic(session, rank);
  });
}

}  // namespace
}  // namespace weft::test
