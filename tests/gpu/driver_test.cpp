// Tests the rules that the stand-in CUDA driver enforces, and Weft's Accelerator on that driver.
// Each test starts CUDA in a child process, because CUDA does not survive a fork.
#include <gmock/gmock.h>

#include "efa/self_test/processes.h"
#include "gpu/application.h"
#include "gpu/journal.h"

namespace weft::gpu {
namespace {

using testing::Each;
using testing::HasSubstr;

constexpr std::byte kOld{0}, kNew{1};

void in_child(const std::function<void()>& body) { EXPECT_EQ(efa::test::Child(body).end(), 0); }

auto accelerator_with(const char* variable, const char* value) {
  setenv(variable, value, 1);
  return must(gpu::find_accelerator());
}

void nic_writes(const char* nic, std::span<std::byte> memory) {
  const Range backing{backing_of(address_of(memory.data())), memory.size()};
  std::fill_n(pointer_to(backing.start), backing.size, kNew);
  note_write(getpid(), nic, backing);
}

void nic_reads(const char* nic, std::span<std::byte> memory) {
  find_stand_in()->flush(nic, backing_of(address_of(memory.data())));
}

TEST(StandInDriver, LoadsOnlyUnderItsVersionedName) {
  in_child([] {
    ASSERT_NE(find_stand_in(), nullptr) << "run this under tests/gpu/run";
    void* unversioned = dlopen("libcuda.so", RTLD_NOW);
    EXPECT_TRUE(!unversioned || !dlsym(unversioned, "stand_in_gpu"));
  });
}

TEST(StandInDriver, MemoryFaultsWhenTheCpuTouchesIt) {
  const auto touch = [] {
    const Application application;
    const volatile std::byte* byte = application.allocate(64).data();
    std::fputs("touching", stderr);
    [[maybe_unused]] const std::byte value = *byte;
  };
  EXPECT_DEATH(touch(), "touching");
}

TEST(StandInDriver, ShowsEachNicsWritesOnlyAfterThatNicHasReadThatGpu) {
  in_child([] {
    const Application application;
    const auto memory = application.allocate(100), elsewhere = application.allocate(8);
    cuda::Context other = nullptr;
    must(application.driver()(cuda::retain_primary, &other, 0));
    must(application.driver()(cuda::push_context, other));
    const auto on_other_gpu = application.allocate(8);

    nic_writes("a", memory.first(30));
    nic_writes("b", memory.last(70));
    nic_reads("a", on_other_gpu);
    EXPECT_THAT(application.read(memory), Each(kOld));
    nic_reads("a", elsewhere);
    EXPECT_THAT(application.read(memory.first(30)), Each(kNew));
    EXPECT_THAT(application.read(memory.last(70)), Each(kOld));
    nic_reads("b", memory);
    EXPECT_THAT(application.read(memory), Each(kNew));
  });
}

TEST(StandInDriver, AnUnsafeCallOnAnyThreadInvalidatesACapture) {
  in_child([] {
    Application application;
    const cuda::Driver& driver = application.driver();
    cuda::DevicePointer memory = address_of(application.allocate(8).data());
    cuda::Context context = nullptr, other = nullptr;
    must(driver(cuda::get_context, &context));
    char byte = 0;
    const std::function<gpu::Expected<void>()> calls[] = {
        [&] { return driver(cuda::allocate, &memory, 8); },
        [&] { return driver(cuda::deallocate, memory); },
        [&] { return driver(cuda::copy_to_device, memory, &byte, 1); },
        [&] { return driver(cuda::copy_to_host, &byte, memory, 1); },
        [&] { return driver(cuda::synchronize); },
        [&] { return driver(cuda::retain_primary, &other, 0); }};
    for (const auto& call : calls) {
      application.begin_capture();
      std::thread([&] {
        must(driver(cuda::push_context, context));
        EXPECT_FALSE(call());
      }).join();
      EXPECT_FALSE(application.end_capture()) << &call - calls;
    }
  });
}

TEST(StandInDriver, AbortsAProcessThatMisusesTheDriver) {
  enum Mistake {
    init_flags,
    no_context,
    other_context,
    unaligned,
    part_page,
    type,
    flags,
    overrun
  };
  const auto make = [](Mistake mistake) {
    const Application application;
    const cuda::Driver& driver = application.driver();
    const auto memory = application.allocate(cuda::granule);
    cuda::Context context = nullptr;
    if (mistake == init_flags) driver(cuda::init, 1);
    if (mistake == no_context) driver(cuda::pop_context, &context);
    if (mistake == other_context && driver(cuda::retain_primary, &context, 0)) {
      driver(cuda::push_context, context);
    }
    if (mistake == overrun) application.read({&memory.back(), 2});
    int descriptor = -1;
    driver(cuda::get_range_handle, &descriptor,
           address_of(memory.data()) + (mistake == unaligned ? 128 : 0),
           mistake == part_page ? 128 : getpagesize(), cuda::RangeHandle{mistake == type ? 0 : 1},
           mistake == flags ? 2 : 0);
  };
  EXPECT_DEATH(make(init_flags), "cuInit: the flags must be 0");
  EXPECT_DEATH(make(no_context), "this thread has no context");
  EXPECT_DEATH(make(other_context), "context is another GPU's");
  EXPECT_DEATH(make(unaligned), "not in whole pages");
  EXPECT_DEATH(make(part_page), "not in whole pages");
  EXPECT_DEATH(make(type), "unknown type of handle");
  EXPECT_DEATH(make(flags), "unknown flags");
  EXPECT_DEATH(make(overrun), "not inside an allocation");
}

TEST(StandInDriver, SynchronisingWaitsForABusyStream) {
  in_child([] {
    const Application application;
    EXPECT_TRUE(application.while_stream_is_busy([] {}));
    EXPECT_FALSE(
        application.while_stream_is_busy([&] { must(application.driver()(cuda::synchronize)); }));
  });
}

TEST(StandInDriver, FlushesOnlyTheGpuOfTheCurrentContext) {
  const auto flush = [](const cuda::Driver& driver) {
    must(driver(cuda::flush_writes, cuda::FlushTarget::current_context, cuda::Scope::owner));
  };
  in_child([&] {
    const Application application;
    const auto memory = application.allocate(8);
    nic_writes("a", memory);
    cuda::Context other = nullptr;
    must(application.driver()(cuda::retain_primary, &other, 0));
    must(application.driver()(cuda::push_context, other));
    flush(application.driver());
    EXPECT_THAT(application.read(memory), Each(kOld));
  });
  EXPECT_DEATH(flush(must(cuda::Driver::load())), "this thread has no context");
}

TEST(Accelerator, FlushesEveryNicsWritesFromAThreadWithNoContextOrAnotherGpus) {
  in_child([] {
    const Application application;
    const auto accelerator = must(gpu::find_accelerator());
    cuda::Context other = nullptr, after = nullptr;
    must(application.driver()(cuda::retain_primary, &other, 0));
    for (const cuda::Context current : {cuda::Context{}, other}) {
      for (const auto memory : {application.allocate(100), application.map(1).first(100)}) {
        nic_writes("a", memory.first(30));
        nic_writes("b", memory.last(70));
        EXPECT_THAT(application.read(memory), Each(kOld));
        std::thread([&] {
          if (current) must(application.driver()(cuda::push_context, current));
          must(accelerator->flush_writes(memory.data()));
          must(application.driver()(cuda::get_context, &after));
        }).join();
        EXPECT_EQ(after, current);
        EXPECT_THAT(application.read(memory), Each(kNew));
      }
    }
    EXPECT_EQ(find_stand_in()->count("new context"), 2);
  });
}

TEST(Accelerator, StartsNoContextToFlush) {
  in_child([] {
    const Application application;
    const auto memory = application.map(1);
    must(application.driver()(cuda::release_primary, application.gpu()));
    const auto flushed = must(gpu::find_accelerator())->flush_writes(memory.data());
    ASSERT_FALSE(flushed);
    EXPECT_THAT(flushed.error(), HasSubstr("no CUDA context"));
    EXPECT_EQ(find_stand_in()->count("new context"), 1);
  });
}

TEST(Accelerator, MakesNoCallToFlushAGpuThatOrdersWritesItself) {
  in_child([] {
    const auto accelerator = accelerator_with("STAND_IN_GPU_ORDERING", "owner");
    const Application application;
    const auto memory = application.allocate(8);
    nic_writes("a", memory);
    must(accelerator->flush_writes(memory.data()));
    EXPECT_THAT(application.read(memory), Each(kNew));
    EXPECT_EQ(find_stand_in()->count("cuPointerGetAttributes"), 0);
    EXPECT_EQ(find_stand_in()->count("cuFlushGPUDirectRDMAWrites"), 0);
  });
}

TEST(Accelerator, SaysWhyItCannotFlush) {
  struct Case {
    const char *variable, *value, *cause;
  };
  for (const Case& known : {Case{"STAND_IN_GPU_VERSION", "11020", "older than 11.3"},
                            Case{"STAND_IN_GPU_REFUSE", "flush", "does not support cuFlush"},
                            Case{"STAND_IN_GPU_ORDERING", "two-paths", "direct link to its CPU"}}) {
    in_child([&] {
      const auto accelerator = accelerator_with(known.variable, known.value);
      const auto flushed = accelerator->flush_writes(Application().allocate(8).data());
      ASSERT_FALSE(flushed);
      EXPECT_THAT(flushed.error(), HasSubstr(known.cause));
    });
  }
}

TEST(Accelerator, SaysWhyTheDriverDidNotStart) {
  in_child([] {
    setenv("STAND_IN_GPU_REFUSE", "init", 1);
    const auto found = gpu::find_accelerator();
    ASSERT_FALSE(found);
    EXPECT_EQ(found.error(), "cuInit gave CUDA_ERROR_NO_DEVICE (100)");
  });
}

TEST(Accelerator, SaysWhatDmaBufNeeds) {
  for (const auto& lack :
       {std::pair("STAND_IN_GPU_VERSION", "11040"), {"STAND_IN_GPU_REFUSE", "export"}}) {
    in_child([&] {
      const auto accelerator = accelerator_with(lack.first, lack.second);
      EXPECT_FALSE(accelerator->exports_dma_buf());
      const auto exported = accelerator->export_dma_buf(Application().map(1));
      ASSERT_FALSE(exported);
      EXPECT_THAT(exported.error(), HasSubstr("11.7 and NVIDIA's open kernel modules"));
    });
  }
}

TEST(Accelerator, MapsThroughPcieOnlyWhereTheDriverCan) {
  struct Case {
    const char *variable, *value, *driver;
    int calls;
  };
  for (const Case& known : {Case{"STAND_IN_GPU_VERSION", "12040", "CUDA driver 12.4", 1},
                            Case{"STAND_IN_GPU_VERSION", "13000", "CUDA driver 13.0", 1},
                            Case{"STAND_IN_GPU_REFUSE", "pcie", "CUDA driver 12.8", 2}}) {
    in_child([&] {
      const auto accelerator = accelerator_with(known.variable, known.value);
      const auto memory = Application().map(1);
      const UniqueFd exported = must(accelerator->export_dma_buf(memory));
      EXPECT_EQ(accelerator->describe(), known.driver);
      EXPECT_EQ(find_stand_in()->exported_as(exported.number()),
                (Range{address_of(memory.data()), memory.size()}));
      EXPECT_EQ(find_stand_in()->count("cuMemGetHandleForAddressRange"), known.calls);
    });
  }
}

TEST(Accelerator, ExportsOneGpusMemoryFromAnotherGpusThread) {
  in_child([] {
    const Application application;
    const auto memory = application.map(1);
    cuda::Context other = nullptr, after = nullptr;
    must(application.driver()(cuda::retain_primary, &other, 0));
    must(application.driver()(cuda::push_context, other));
    must(must(gpu::find_accelerator())->export_dma_buf(memory));
    must(application.driver()(cuda::get_context, &after));
    EXPECT_EQ(after, other);
    EXPECT_EQ(find_stand_in()->count("cuDevicePrimaryCtxRetain") -
                  find_stand_in()->count("cuDevicePrimaryCtxRelease_v2"),
              2);
  });
}

}  // namespace
}  // namespace weft::gpu
