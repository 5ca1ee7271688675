// Tests how the built plugin finds the CUDA driver and registers GPU memory, and what it logs when
// it cannot.
#include <future>

#include "gpu/buffer.h"
#include "gpu/paths.h"
#include "plugin/harness/log.h"

namespace weft::test {
namespace {

using gpu::Application;

constexpr int kHost = abi::kPtrHost, kGpu = kHost | abi::kPtrCuda, kAll = kGpu | abi::kPtrDmaBuf;
constexpr std::array kRoutes{Route::reg_mr, Route::reg_mr_dma_buf};

void refuse(const char* features) { setenv("STAND_IN_GPU_REFUSE", features, 1); }

int open_regions() { return count_of("plain") + count_of("dma-buf") - count_of("deregistration"); }

void exchange(Ends& ends, const ReceiveBuffer& from, const ReceiveBuffer& to, bool flushes) {
  Request* receive = ends.receiver.post(to);
  Request* send = ends.sender.post(from);
  bool sent = false, received = false;
  until("both ends are done", [&] {
    sent = sent || ends.sender.done(send);
    received = received || ends.receiver.done(receive);
    return sent && received;
  });
  if (flushes) flush(ends.receiver, to);
}

// Expects a message to arrive intact between two newly registered buffers. The buffers are in GPU
// memory, or in host memory if `application` is null.
void expect_to_carry(Ends& ends, const Application* application, Route route) {
  constexpr std::size_t kSize = 600 * KiB + 5;
  const std::size_t misalignment = route == Route::reg_mr ? 1000 : 0;
  const PlacedRegion from(ends.sender, application, kSize, route, misalignment);
  const PlacedRegion to(ends.receiver, application, kSize, route, misalignment);
  from.write(1, kSize);
  exchange(ends, from.all(), to.all(), to.on_gpu());
  to.expect(1, kSize);
}

void expect_host_memory_only(const Lines& causes) {
  Session session;
  const Lines warnings = take_gpu_warnings();
  ASSERT_EQ(warnings.size(), 1U);
  EXPECT_PRED2(contains, warnings[0], "through host memory");
  for (const std::string& cause : causes) EXPECT_PRED2(contains, warnings[0], cause);
  EXPECT_EQ(session.devices().at(0).ptrSupport, kHost);
  Ends ends = session.connect_to_self();
  expect_to_carry(ends, nullptr, Route::reg_mr);
}

using GpuRegistration = testing::TestWithParam<Path>;
INSTANTIATE_TEST_SUITE_P(On, GpuRegistration, testing::Values(kDirect, kTagged),
                         testing::PrintToStringParamName());

TEST_P(GpuRegistration, EachCallPrefersItsOwnRouteAndFallsBackToTheOther) {
  struct Case {
    Route route;
    const char *refused, *used, *unused;
  };
  run_alone(GetParam().job(), [](Rank&) {
    const Application application;
    Session session;
    EXPECT_EQ(take_gpu_warnings(), Lines{});
    EXPECT_EQ(session.devices().at(0).ptrSupport, kAll);
    Ends ends = session.connect_to_self();
    for (const Case& each : {Case{Route::reg_mr, "", "plain", "dma-buf"},
                             Case{Route::reg_mr_dma_buf, "", "dma-buf", "plain"},
                             Case{Route::reg_mr, "plain", "dma-buf", "plain"},
                             Case{Route::reg_mr, "plain,pcie", "dma-buf", "plain"},
                             Case{Route::reg_mr_dma_buf, "dma-buf", "plain", "dma-buf"}}) {
      SCOPED_TRACE(each.refused);
      refuse(each.refused);
      const int used = count_of(each.used), unused = count_of(each.unused);
      const std::int64_t descriptors = usage().descriptors;
      expect_to_carry(ends, &application, each.route);
      EXPECT_EQ(count_of(each.used) - used, 2 * GetParam().rails);
      EXPECT_EQ(count_of(each.unused), unused);
      EXPECT_EQ(open_regions(), 0);
      // The check for leaked file descriptors skips the first case, because the process's first GPU
      // allocation opens the stand-in driver's journal file, which stays open.
      if (used + unused > 0) {
        EXPECT_EQ(usage().descriptors, descriptors);
      }
    }
  });
}

TEST_P(GpuRegistration, ARefusalOfBothRoutesSaysWhatWasTriedAndLeaksNothing) {
  run_alone(GetParam().job(), [](Rank&) {
    const Application application;
    Session session;
    Ends ends = session.connect_to_self();
    const PlacedBuffer buffer(&application, 12'288);
    const std::int64_t descriptors = usage().descriptors;
    const std::uint32_t version = libfabric_version();
    const std::string libfabric =
        "libfabric " + std::to_string(version >> 16) + "." + std::to_string(version & 0xffff);
    Memory* memory = nullptr;

    refuse("plain,dma-buf");
    for (const Route route : kRoutes) {
      EXPECT_EQ(try_register(ends.receiver, buffer.bytes(), route, memory), Result::system_error);
      expect_one_warning({"12288 bytes of GPU memory", "by dma-buf", "by peer memory", libfabric,
                          "CUDA driver 12.8", "Remedy"});
    }
    // The plugin registers the buffer once on each rail. A limit of one region fewer makes only the
    // last rail fail, so the plugin must undo the registrations that it has made on the others.
    refuse("");
    setenv("STAND_IN_GPU_REGIONS", std::to_string(GetParam().rails - 1).c_str(), 1);
    EXPECT_EQ(try_register(ends.receiver, buffer.bytes(), Route::reg_mr, memory),
              Result::system_error);
    expect_one_warning({"GPU memory"});
    EXPECT_EQ(open_regions(), 0);
    EXPECT_EQ(usage().descriptors, descriptors);

    unsetenv("STAND_IN_GPU_REGIONS");
    expect_to_carry(ends, &application, Route::reg_mr_dma_buf);
  });
}

TEST_P(GpuRegistration, ConnectingAndRegisteringLeaveAGraphCaptureValid) {
  run_alone(GetParam().job(), [](Rank&) {
    Application application;
    const Bytes from = application.map(1), to = application.map(1);
    std::vector<std::byte> payload(from.size());
    write_payload(payload, 1);
    application.write(from, payload);

    application.begin_capture();
    // The test calls the plugin on a thread with no CUDA context, and makes it register by dma-buf.
    // Exporting a dma-buf needs a context, and the plugin must get one without invalidating the
    // capture.
    std::async(std::launch::async, [&] {
      Session session;
      Ends ends = session.connect_to_self();
      Memory *source = nullptr, *target = nullptr;
      refuse("plain");
      EXPECT_OK(try_register(ends.sender, from, Route::reg_mr, source));
      EXPECT_OK(try_register(ends.receiver, to, Route::reg_mr_dma_buf, target));
      exchange(ends, {from, 0, source}, {to, 0, target}, true);
      ends.sender.dereg(source);
      ends.receiver.dereg(target);
    }).get();
    EXPECT_TRUE(application.end_capture());
    EXPECT_EQ(count_of("new context"), 1);
    EXPECT_TRUE(application.read(to) == payload);
  });
}

TEST(GpuRegistrations, OneBufferOnManyConnectionsIsRegisteredOnce) {
  run_alone(kDirect.job(), [](Rank&) {
    const Application application;
    Session session;
    const PlacedBuffer pool(&application, MiB);
    std::vector<std::pair<Ends, Memory*>> users;
    for (int i = 0; i < 4; ++i) {
      auto& [ends, memory] = users.emplace_back(session.connect_to_self(), nullptr);
      EXPECT_OK(try_register(ends.receiver, pool.bytes(), kRoutes.at(i % 2), memory));
    }
    for (auto& [ends, memory] : users) {
      EXPECT_EQ(open_regions(), kDirect.rails);
      ends.receiver.dereg(memory);
    }
    EXPECT_EQ(open_regions(), 0);
  });
}

TEST(GpuRegistrations, APartOfADmaBufCanBeRegisteredAtAnOffset) {
  run_alone(kDirect.job(), [](Rank&) {
    const Application application;
    Session session;
    Ends ends = session.connect_to_self();
    const Bytes whole = application.map(1), part = whole.subspan(MiB, 64 * KiB);
    const UniqueFd exported = gpu::must(gpu::must(gpu::find_accelerator())->export_dma_buf(whole));
    Memory* memory = nullptr;
    EXPECT_OK(session.plugin().reg_mr_dma_buf(ends.receiver.comm(), part, abi::kPtrCuda, MiB,
                                              exported.number(), memory));
    EXPECT_EQ(count_of("dma-buf"), kDirect.rails);
    const PlacedRegion from(ends.sender, nullptr, part.size());
    from.write(1, part.size());
    exchange(ends, from.all(), {part, 0, memory}, true);
    EXPECT_TRUE(application.read(part) == from.visible());
    ends.receiver.dereg(memory);
  });
}

TEST(GpuRegistrations, HostAndManagedMemoryAreRefusedAsGpuMemory) {
  run_alone(kTagged.job(), [](Rank&) {
    const Application application;
    Session session;
    Ends ends = session.connect_to_self();
    const Buffer on_host(4 * KiB);
    Memory* memory = nullptr;
    EXPECT_NE(try_register(ends.sender, on_host.bytes(), Route::reg_mr, memory), Result::success);
    expect_one_warning({"not GPU memory"});
    EXPECT_NE(
        try_register(ends.sender, application.allocate_managed(4 * KiB), Route::reg_mr, memory),
        Result::success);
    expect_one_warning({"managed memory"});
  });
}

TEST(GpuRegistrations, GpuMemoryWorksThroughOlderAbiVersions) {
  for (const int version : {6, 8, 10}) {
    run_alone(kUnsolicited.job(), [&](Rank&) {
      const Application application;
      Session session(version);
      EXPECT_EQ(session.devices().at(0).ptrSupport, kAll);
      Ends ends = session.connect_to_self();
      for (const Route route : kRoutes) expect_to_carry(ends, &application, route);
    });
  }
}

TEST(GpuRegistrations, DmaBufIsNotUsedWhereItIsOffOrMissing) {
  for (const Environment& why :
       {Environment{{"WEFT_DMABUF", "0"}}, Environment{{"STAND_IN_GPU_REFUSE", "export"}},
        Environment{{"STAND_IN_GPU_VERSION", "11040"}}}) {
    run_alone(kUnsolicited.job(why), [](Rank&) {
      const Application application;
      Session session;
      EXPECT_EQ(session.devices().at(0).ptrSupport, kGpu);
      Ends ends = session.connect_to_self();
      expect_to_carry(ends, &application, Route::reg_mr);

      refuse("plain");
      Memory* memory = nullptr;
      EXPECT_EQ(try_register(ends.sender, application.map(1), Route::reg_mr, memory),
                Result::system_error);
      expect_one_warning({"by dma-buf", "by peer memory"});
      EXPECT_EQ(count_of("dma-buf"), 0);
    });
  }
}

TEST(GpuStart, OneLogLineGivesTheNicsAndTheStateOfGpuDirectWithItsCauses) {
  const std::pair<Environment, Lines> cases[] = {
      {{}, {"GPUDirect on, with dma-buf"}},
      {{{"WEFT_DMABUF", "0"}, {"STAND_IN_GPU_VERSION", "11040"}},
       {"without dma-buf", "WEFT_DMABUF is off", "CUDA driver 11.4", "takes 11.7"}},
      {{{"STAND_IN_GPU_REFUSE", "init"}}, {"host memory only", "CUDA_ERROR_NO_DEVICE", "FI_HMEM"}}};
  for (const auto& one : cases) {
    run_alone(kUnsolicited.job(one.first), [&](Rank& rank) {
      const Session session;
      Lines lines = take_info(abi::kLogInit | abi::kLogNet);
      std::erase_if(lines, [](const std::string& line) { return !contains(line, " device 0: "); });
      ASSERT_EQ(lines.size(), 1U);
      const std::string speed = std::to_string(session.devices().at(0).speed) + " Mbit/s";
      for (const Lines& parts : {Lines{"provider efa", speed}, rank.host.rails, one.second}) {
        for (const std::string& part : parts) EXPECT_PRED2(contains, lines[0], part);
      }
    });
  }
}

TEST(GpuAbsence, TheWarningExplainsThatNoGpuIsVisible) {
  run_alone(kDirect.job({{"STAND_IN_GPU_REFUSE", "init"}}),
            [](Rank&) { expect_host_memory_only({"CUDA_ERROR_NO_DEVICE"}); });
}

TEST(GpuAbsence, TheWarningExplainsThatLibfabricLacksFiHmem) {
  run_alone(kTagged.job({{"STAND_IN_GPU_REFUSE", "hmem"}}),
            [](Rank&) { expect_host_memory_only({"libfabric", "FI_HMEM"}); });
}

TEST(GpuAbsence, TheWarningExplainsThatPeerToPeerIsUnavailable) {
  run_alone(kUnsolicited.job({{"STAND_IN_GPU_REFUSE", "p2p"}}),
            [](Rank&) { expect_host_memory_only({"peer-to-peer"}); });
}

TEST(GpuAbsence, TheWarningNamesTheVariableThatForbidsPeerToPeer) {
  run_alone(kTagged.job({{"FI_HMEM_DISABLE_P2P", "on"}}),
            [](Rank&) { expect_host_memory_only({"FI_HMEM_DISABLE_P2P is on"}); });
}

// GPU memory cannot be used without RDMA read, because a flush is an RDMA read, and so is the efa
// provider's copy of a small message into a GPU.
TEST(GpuAbsence, ANicWithoutRdmaReadOffersHostMemoryOnly) {
  for (const Job& job :
       {Path{"", "g5", "efa", 1}.job(), kTagged.job({{"FI_EFA_USE_DEVICE_RDMA", "0"}})}) {
    run_alone(job, [](Rank&) {
      Session session;
      EXPECT_EQ(session.devices().at(0).ptrSupport, kHost);
      Ends ends = session.connect_to_self();
      expect_to_carry(ends, nullptr, Route::reg_mr);
    });
  }
}

// This test needs `tests/gpu/run --no-driver`, which leaves the stand-in off the library path.
// Labels: needs-no-driver
TEST(NoDriver, AMissingCudaDriverGivesOneWarningThatSaysTheCost) {
  run_alone(kDirect.job(), [](Rank&) {
    if (dlopen("libcuda.so.1", RTLD_LAZY) != nullptr) GTEST_SKIP() << "libcuda.so.1 is present";
    expect_host_memory_only({"libcuda.so.1"});
  });
}

}  // namespace
}  // namespace weft::test
