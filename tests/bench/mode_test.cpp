// Tests every mode of `weft bench`, through the plugin and on bare libfabric (--floor).
#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <nlohmann/json.hpp>

#include "bench/command.h"
#include "common/text.h"

namespace weft::bench::test {
namespace {

using nlohmann::json;
using testing::_;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

json results_of(const std::string& arguments) {
  const Outcome run = weft("bench --json " + arguments);
  EXPECT_EQ(run.status, 0) << run.err;
  json document = json::parse(run.out);
  EXPECT_EQ(document.at("wrong"), 0);
  return document;
}

std::vector<int> column(const json& document, const char* key) {
  std::vector<int> values;
  for (const json& row : document.at("results")) values.push_back(row.at(key));
  return values;
}

double bus_factor(const json& document) {
  const json& half = document.at("results").back().at("in_place");
  return half.at("busbw_gb_per_s").get<double>() / half.at("algbw_gb_per_s").get<double>();
}

TEST(Put, ArrivesWholeThroughGinAndRmaAndOnBareLibfabric) {
  const std::string put = "put -b 0 -e 1M -f 1024 -n 100 -w 3 ";
  EXPECT_EQ(results_of(put + "--abi 11")["transport"]["abi"], 11);
  EXPECT_EQ(results_of(put)["transport"]["abi"], 16);
  EXPECT_THAT(column(results_of(put + "--floor"), "messages"), ElementsAre(100, 100, 100, 100));
  EXPECT_THAT(weft("bench put --abi 10").err, HasSubstr("from 11 to 16"));
}

TEST(Arrivals, FileHasOneTimeForEachReceive) {
  const std::string file = "tests/bench/arrivals";
  results_of("bandwidth -b 64K -e 64K -n 7 -w 2 --arrivals " + file);
  std::ifstream lines(file);
  const std::vector<double> times(std::istream_iterator<double>(lines), {});
  std::remove(file.c_str());
  ASSERT_EQ(times.size(), 9);
  EXPECT_NEAR(times[0], static_cast<double>(std::time(nullptr)), 3600);
  EXPECT_THAT(weft("bench bandwidth --arrivals absent/file").err, HasSubstr("cannot write"));
}

class Collectives : public testing::TestWithParam<int> {
 protected:
  // Runs `mode` at a range of sizes. The smallest has fewer floats than there are ranks, and the
  // largest needs several chunks of 512 KiB. Each count of floats is a power of 11, so that 2, 3 or
  // 8 ranks cannot divide it evenly.
  json sweep(const std::string& mode) {
    return results_of(mode + " -b 4 -e 8M -f 11 -n 1 -w 0 --ranks " + std::to_string(GetParam()));
  }
};

// Labels: data-path
TEST_P(Collectives, AllReduceSumsEveryValue) {
  const json document = sweep("all-reduce");
  EXPECT_EQ(document.at("ranks"), GetParam());
  EXPECT_THAT(column(document, "count"), ElementsAre(1, 11, 121, 1331, 14641, 161051, 1771561));
  EXPECT_DOUBLE_EQ(bus_factor(document), 2.0 * (GetParam() - 1) / GetParam());
}

// Labels: data-path
TEST_P(Collectives, AllToAllDeliversEveryShare) {
  const json document = sweep("all-to-all");
  EXPECT_EQ(column(document, "count").front(), 0);
  EXPECT_EQ(column(document, "count").back(), 1771561 / GetParam());
  EXPECT_DOUBLE_EQ(bus_factor(document), (GetParam() - 1.0) / GetParam());
}

INSTANTIATE_TEST_SUITE_P(Ranks, Collectives, testing::Values(2, 3, 8),
                         testing::PrintToStringParamName());

TEST(AllReduce, PrintsTheTableOfAllReducePerf) {
  const Outcome run = weft("bench all_reduce -b 0 -e 1k -f 1024 -n 2 -w 1");
  ASSERT_EQ(run.status, 0) << run.err;
  const auto row = [](const char* size, const char* count) {
    return testing::ElementsAreArray<testing::Matcher<std::string>>(
        {size, count, "float", "sum", "-1", _, _, _, "0", _, _, _, "0"});
  };
  EXPECT_THAT(run.rows(), ElementsAre(row("0", "0"), row("0", "0"), row("1024", "256")));
  EXPECT_THAT(run.out, HasSubstr("# Out of bounds values : 0 OK\n# Avg bus bandwidth    : "));
  EXPECT_EQ(run.err, "");
}

TEST(AllReduce, FinishesWithOneRequestInFlight) {
  EXPECT_THAT(column(results_of("all-reduce --ranks 3 --depth 1 -b 4M -e 4M -n 2 -w 0"), "bytes"),
              ElementsAre(4 << 20));
}

TEST(AllReduce, UsesTheOldestAbiWhenAsked) {
  EXPECT_EQ(results_of("all-reduce --abi 6 -b 1M -e 1M -n 1 -w 0")["transport"]["abi"], 6);
}

// The parameter is true for a run on bare libfabric, and false for a run through the plugin.
class PointToPoint : public testing::TestWithParam<bool> {
 protected:
  json run(const std::string& arguments) {
    json document = results_of(arguments + (GetParam() ? " --floor" : ""));
    EXPECT_EQ(document.at("floor"), GetParam());
    EXPECT_EQ(document["transport"]["device"], "lo");
    return document;
  }
};

// Labels: data-path
TEST_P(PointToPoint, LatencyCountsBothDirections) {
  const json document = run("latency -b 0 -e 64K -f 256 -n 20 -w 2");
  EXPECT_THAT(column(document, "bytes"), ElementsAre(0, 1, 256, 65536));
  EXPECT_THAT(column(document, "messages"), testing::Each(40));
}

// Labels: data-path
TEST_P(PointToPoint, RateCoversEveryConnectionAndGroup) {
  EXPECT_THAT(column(run("rate -e 8 -n 20 -w 3 --connections 5 --group 8"), "messages"),
              ElementsAre(800));
}

// Labels: data-path
TEST_P(PointToPoint, BandwidthIsBytesOverTime) {
  const json row = run("bandwidth -b 1M -e 1M -n 12 -w 0").at("results").at(0);
  EXPECT_EQ(row.at("messages"), 12);
  EXPECT_NEAR(row.at("gb_per_s").get<double>() * row.at("time_us").get<double>(), 1048.576, 1e-6);
}

INSTANTIATE_TEST_SUITE_P(Over, PointToPoint, testing::Bool(),
                         [](const auto& bare) { return bare.param ? "BareLibfabric" : "Plugin"; });

TEST(BareLibfabric, UsesTheNativeTcpProviderWhenAskedForTcp) {
  const Outcome run = weft("bench rate --floor -e 8 -n 10 -w 0", {{"FI_PROVIDER", "tcp"}});
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.out, testing::ContainsRegex("provider (net|tcp) from libfabric"));
  EXPECT_THAT(run.rows(), ElementsAre(ElementsAre("8", "10", _, _, _, "0")));
}

TEST(BareLibfabric, SaysWhatRuledOutEveryDevice) {
  for (const std::string name : {"FI_PROVIDER", "NCCL_SOCKET_IFNAME"}) {
    const Outcome run = weft("bench rate --floor", {{name, "absent"}});
    EXPECT_EQ(run.status, 1);
    EXPECT_THAT(run.err, HasSubstr(name + "='absent'"));
  }
}

TEST(Connect, OpensAndUsesEveryConnection) {
  const Outcome run = weft("bench connect --connections 100");
  ASSERT_EQ(run.status, 0) << run.err;
  EXPECT_THAT(run.rows(), ElementsAre(ElementsAre("100", _, _, _, "0")));
}

TEST(Idle, ConnectionsAreOpenedAndCarryNothing) {
  for (const std::string mode : {"rate -e 8 -n 5 -w 0", "connect"}) {
    const Outcome run =
        weft("bench " + mode + " --connections 2 --idle 3", {{"NCCL_DEBUG", "info"}});
    ASSERT_EQ(run.status, 0) << run.err;
    const auto unused = std::ranges::count_if(split(run.err, '\n'), [](std::string_view line) {
      return line.find("closed send") != line.npos && line.find(" 0 messages") != line.npos;
    });
    EXPECT_EQ(unused, mode == "connect" ? 6 : 3) << mode;
  }
}

TEST(Logger, KeepsInfoOffStdout) {
  const Outcome run = weft("bench connect --connections 3 --json", {{"NCCL_DEBUG", "info"}});
  EXPECT_THAT(run.err, HasSubstr("[rank 1] NCCL INFO "));
  EXPECT_THAT(column(json::parse(run.out), "connections"), ElementsAre(3));
}

TEST(Logger, ShowsWarningsWithoutNcclDebug) {
  const Outcome run = weft("bench connect", {{"WEFT_RAILS", "absent0"}});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, testing::ContainsRegex("NCCL WARN .*absent0"));
  EXPECT_THAT(run.err, Not(HasSubstr("NCCL INFO")));
}

}  // namespace
}  // namespace weft::bench::test
