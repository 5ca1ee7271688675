// Tests of the tuner beside the net plugin: when NCCL finds it, and that ranks which are tuned
// differently do not connect.
// Labels of every test here: start-up
#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "common/text.h"
#include "nccl/abi_tuner.h"
#include "plugin/harness/log.h"
#include "plugin/harness/session.h"

namespace weft::test {
namespace {

constexpr const char* kTreeRule = "allreduce,0,-1,tree,simple,-1,-1,-1";
constexpr const char* kRingRule = "allreduce,0,-1,ring,simple,-1,-1,-1";

// A tuning table in a file that lasts as long as this object.
class TableFile {
 public:
  TableFile(const std::string& name, const std::string& text)
      : path(testing::TempDir() + std::to_string(getpid()) + name) {
    std::ofstream(path) << text;
  }
  ~TableFile() { unlink(path.c_str()); }

  const std::string path;
};

// Gives each of two ranks its own variables, and has them connect to each other.
void connect_with(const Environment& first, const Environment& second, bool agree) {
  run_pair({.environment = {{"WEFT_INSTANCE_TYPE", "t3.micro"}}}, [&](Rank& rank) {
    for (const auto& [name, value] : rank.index == 0 ? first : second)
      setenv(name.c_str(), value.c_str(), 1);
    Session session;
    if (agree) return session.open(rank).close();
    rank.peer.tell(session.listen().handle);
    const auto theirs = rank.peer.hear<Handle>();
    rank.peer.tell(getpid());
    const std::string peer =
        ":" + std::to_string(rank.peer.hear<pid_t>()) + " are tuned differently";
    EXPECT_EQ(session.connect_failure(theirs), Result::invalid_usage);
    expect_one_warning({":" + std::to_string(getpid()) + " and ", peer, "Remedy"});
  });
}

// Labels: needs-tcp
TEST(Tuning, RanksThatWouldChooseDifferentlyFailToConnectAndNameBothEnds) {
  const TableFile tree("tree", kTreeRule), ring("ring", kRingRule);
  const Environment p5{{"WEFT_INSTANCE_TYPE", "p5.48xlarge"}};
  for (const auto& [first, second] : std::vector<std::pair<Environment, Environment>>{
           {{{"WEFT_TUNER_FILE", tree.path}}, {{"WEFT_TUNER_FILE", ring.path}}},
           {{{"WEFT_TUNER_FILE", tree.path}}, {}},
           {p5, {{"WEFT_INSTANCE_TYPE", "p5en.48xlarge"}}},
           {p5, {*p5.begin(), {"NCCL_TUNER_PLUGIN", "none"}}},
           {{{"NCCL_TUNER_PLUGIN", "tests/plugin/other_tuner.so"}}, {}},
           {{{"NCCL_ALGO", "Ring"}}, {{"NCCL_ALGO", "Ring;allreduce:Tree"}}},
           {{{"NCCL_PROTO", "Simple"}}, {}}}) {
    SCOPED_TRACE(testing::PrintToString(first) + testing::PrintToString(second));
    connect_with(first, second, false);
  }
}

// Labels: needs-tcp
TEST(Tuning, RanksConnectIfTheyChooseAlikeHoweverThatIsSpeltOrIfOneWaivesTheCheck) {
  const TableFile tree("tree", kTreeRule), same("same", "AllReduce;0;-1;Tree;Simple;-1;-1;-1\r\n");
  const Environment p5{{"WEFT_INSTANCE_TYPE", "p5.48xlarge"}};
  for (const auto& [first, second] : std::vector<std::pair<Environment, Environment>>{
           {{{"WEFT_TUNER_FILE", tree.path}},
            {{"WEFT_TUNER_FILE", same.path}, {"NCCL_TUNER_PLUGIN", "./libnccl-tuner-weft.so"}}},
           {p5, {{"WEFT_INSTANCE_TYPE", "p5e.48xlarge"}, {"NCCL_TUNER_PLUGIN", "/gone/tuner.so"}}},
           {{*p5.begin(), {"WEFT_DEFAULT_TUNING", "no"}}, {{"NCCL_TUNER_PLUGIN", "none"}}},
           {{{"NCCL_ALGO", "Ring"}}, {{"WEFT_TUNING_CHECK", "no"}}},
           {{{"WEFT_TUNING_CHECK", "no"}}, p5},
           {{{"NCCL_ALGO", "Ring,Tree"}}, {{"NCCL_ALGO", "tree,ring"}}}}) {
    SCOPED_TRACE(testing::PrintToString(first) + testing::PrintToString(second));
    connect_with(first, second, true);
  }
}

// Any tuner turns NCCL_CTA_POLICY_EFFICIENCY off, even one that has no rules.
TEST(Tuning, NcclFindsATunerInTheNetPluginOnlyIfItHasRules) {
  for (const auto& [variables, found] : std::vector<std::pair<Environment, bool>>{
           {{{"WEFT_INSTANCE_TYPE", "p5.48xlarge"}}, true},
           {{{"WEFT_INSTANCE_TYPE", "p5.48xlarge"}, {"NCCL_TUNER_PLUGIN", "none"}}, false},
           {{{"WEFT_INSTANCE_TYPE", "p6e-gb200.36xlarge"}}, false},
           {{{"WEFT_INSTANCE_TYPE", "p6e-gb200.36xlarge"}, {"WEFT_TUNER_FILE", "/absent"}},
            true}}) {
    SCOPED_TRACE(testing::PrintToString(variables));
    run_alone({.environment = variables}, [expected = found](Rank&) {
      const Session session;
      void* library = dlopen(kLibrary, RTLD_NOW);
      for (const char* symbol : {"ncclTunerPlugin_v2", "ncclTunerPlugin_v6"})
        EXPECT_EQ(dlsym(library, symbol) != nullptr, expected) << symbol;
      dlclose(library);
    });
  }
}

TEST(Tuning, OnlyTheFirstOperationBetweenNodesKeepsNcclsAlgorithm) {
  const TableFile table("t", std::string(kTreeRule) + "\nallreduce,0,-1,ring,ll,-1,-1,-1");
  run_alone({.environment = {{"WEFT_TUNER_FILE", table.path}}}, [](Rank&) {
    const Session session;
    session.devices();
    const auto& tuner = *static_cast<const abi::TunerV4*>(find_symbol("ncclTunerPlugin_v4"));
    // These are places in NCCL's table of costs, which has three protocols for each algorithm.
    constexpr int kTreeSimple = 2, kRingLl = 3, kRingSimple = 5;
    for (const auto& [nodes, first] : {std::pair{2, kRingLl}, {1, kTreeSimple}}) {
      void* context = nullptr;
      ASSERT_EQ(tuner.init(2, nodes, nullptr, &context), Result::success);
      for (const int expected : {first, kTreeSimple}) {
        std::array<float, 6> costs{9, 9, 9, 9, 9, 9};
        costs[kRingSimple] = 5;
        int channels = 0;
        tuner.getCollInfo(context, abi::Collective::all_reduce, 8, 1,
                          reinterpret_cast<float**>(costs.data()), 2, 3, 0, &channels);
        EXPECT_EQ(std::ranges::find(costs, 0) - costs.begin(), expected) << nodes << " nodes";
      }
      tuner.destroy(context);
    }
  });
}

TEST(Tuning, TheTunerIsNamedOnlyToAnNcclThatMayForgetItsLibrary) {
  for (const auto& [version, type, named] : {std::tuple{10, "p5.48xlarge", "libnccl-net-weft.so"},
                                             {10, "t3.micro", ""},
                                             {11, "p5.48xlarge", ""}}) {
    run_alone({.environment = {{"WEFT_INSTANCE_TYPE", type}}},
              [abi_version = version, expected = named](Rank&) {
                const Session session(abi_version);
                EXPECT_EQ(environment("NCCL_TUNER_PLUGIN"), expected);
              });
  }
}

}  // namespace
}  // namespace weft::test
