// Tests `weft bench` on the emulated EFA device, with host memory and with the stand-in GPU's
// memory.
#include <gmock/gmock.h>

#include <filesystem>

#include "bench/command.h"

namespace weft::bench::test {
namespace {

using testing::HasSubstr;

struct Machine {
  const char *name, *options, *fabric, *description;
};
void PrintTo(const Machine& machine, std::ostream* out) { *out << machine.name; }

constexpr Machine kP5Direct{"P5Direct", "--profile p5 --nics 4", "efa-direct",
                            "fabric efa-direct, RDMA protocol, 4 rails"};
constexpr Machine kP5Efa{"P5Efa", "--profile p5 --nics 4", "efa",
                         "fabric efa, RDMA protocol, 4 rails"};
constexpr Machine kP4d{"P4d", "--profile p4d --nics 1", "efa",
                       "fabric efa, tagged protocol, 1 rail"};

Outcome bench_on(const Machine& machine, const std::string& arguments, Variables variables = {}) {
  const std::string tests = std::filesystem::relative(SOURCE_FOLDER "/..");
  variables.insert({{"WEFT_FABRIC", machine.fabric},
                    {"NCCL_DEBUG", "INFO"},
                    {"LSAN_OPTIONS",
                     "print_suppressions=0:suppressions=" SOURCE_FOLDER "/libfabric-later.supp"}});
  return Command("--build . -- " + tests + "/efa/run --build . " + machine.options +
                     " -- ./weft bench " + arguments,
                 variables, tests + "/gpu/run")
      .finish();
}

void expect_right(const Outcome& run, std::size_t rows) {
  EXPECT_EQ(run.status, 0) << run.err;
  EXPECT_EQ(run.rows().size(), rows) << run.out;
  EXPECT_THAT(run.out, HasSubstr("values : 0 OK"));
}

class Emulated : public testing::TestWithParam<Machine> {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists("tests/efa/machine")) {
      GTEST_SKIP() << "it needs the emulated EFA device: configure --with-rdma-core";
    }
  }
};
INSTANTIATE_TEST_SUITE_P(On, Emulated, testing::Values(kP5Direct, kP5Efa, kP4d),
                         testing::PrintToStringParamName());

TEST_P(Emulated, AllReduceIsRightInHostAndGpuMemory) {
  for (const std::string memory : {"host", "GPU"}) {
    const Outcome run =
        bench_on(GetParam(), "all-reduce -b 4 -e 8M -f 11 -n 1 -w 0 --memory " + memory);
    expect_right(run, 7);
    EXPECT_THAT(run.out, HasSubstr("2 ranks, " + memory + " memory"));
    EXPECT_THAT(run.err, HasSubstr(GetParam().description));
  }
}

TEST_P(Emulated, AllReduceInGpuMemoryIsWrongIfThePluginSkipsTheFlush) {
  const Outcome run = bench_on(
      GetParam(),
      "all-reduce -b 1M -e 1M -n 1 -w 0 --memory gpu --plugin tests/bench/faulty_plugin.so",
      {{"FAULT", "unflushed"}});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.out, HasSubstr(" FAILED\n")) << run.err;
}

TEST_F(Emulated, AllToAllLatencyAndBandwidthAreRightInGpuMemory) {
  for (const std::string mode :
       {"all-to-all --ranks 3", "latency", "bandwidth --group 3 --connections 2"}) {
    expect_right(bench_on(kP5Direct, mode + " -b 0 -e 1100000 -f 1020 -n 3 -w 1 --memory gpu"), 4);
  }
}

TEST_F(Emulated, GpuMemoryIsRegisteredByAddressWithoutDmaBuf) {
  expect_right(
      bench_on(kP4d, "rate -e 8 -n 50 -w 0 --memory gpu", {{"STAND_IN_GPU_REFUSE", "export"}}), 1);
}

TEST_F(Emulated, BenchSaysWhyGpuMemoryCannotBeUsed) {
  for (const auto& [refused, error] : Variables{{"hmem", "the plugin offers no GPU memory"},
                                                {"init", "--memory gpu cannot run: cuInit gave"}}) {
    const Outcome run = bench_on(kP4d, "rate --memory gpu", {{"STAND_IN_GPU_REFUSE", refused}});
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, HasSubstr(error));
    EXPECT_EQ(run.out, "");
  }
}

}  // namespace
}  // namespace weft::bench::test
