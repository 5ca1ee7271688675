// Tests the weft command's help, its errors for mistakes on the command line, how it finds the
// plugin, `weft settings`, and how `weft bench` applies NCCL_SOCKET_IFNAME.
#include <gmock/gmock.h>

#include <filesystem>

#include "bench/command.h"
#include "tool/bench/libfabric_provider.h"

namespace weft::bench::test {
namespace {

using testing::HasSubstr;

void expect_refusals(int status, const Variables& errors_by_arguments) {
  for (const auto& [arguments, error] : errors_by_arguments) {
    const Outcome run = weft(arguments);
    EXPECT_EQ(run.status, status) << arguments;
    EXPECT_THAT(run.err, HasSubstr(error)) << arguments;
    EXPECT_EQ(run.out, "") << arguments;
  }
}

TEST(Usage, PrintsTheVersionAndExamples) {
  EXPECT_EQ(weft("--version").out, "weft " PACKAGE_VERSION "\n");
  EXPECT_THAT(weft("--help").out, HasSubstr("weft bench all-reduce"));
  EXPECT_THAT(weft("bench --help").out, HasSubstr("mpirun"));
}

TEST(Usage, ExplainsEachMistake) {
  expect_refusals(2, {{"", "Subcommands:"},
                      {"bench", "mode is required"},
                      {"bench broadcast", "choose from all-reduce, all-to-all"},
                      {"bench rate --rnaks 2", "--rnaks"},
                      {"bench rate -b 8Q", "-b is '8Q', but must be a size"},
                      {"bench rate -e 2G", "up to 1G"},
                      {"bench rate -b 1M -e 1K", "must not exceed -e"},
                      {"bench rate -f 1", "-f is '1', but must be a whole number from 2"},
                      {"bench rate -n -5", "-n is '-5'"},
                      {"bench latency --idle 1", "--idle cannot be used with latency"},
                      {"bench rate --idle 1 --floor", "--idle cannot be used with --floor"},
                      {"bench rate --group 9", "from 1 to 8"},
                      {"bench rate --timeout nan", "--timeout is 'nan'"},
                      {"bench rate --ranks 3", "exactly 2 ranks"},
                      {"bench rate --root 127.0.0.1:7000", "set RANK and WORLD_SIZE"},
                      {"bench rate --floor --plugin x.so", "--plugin cannot be used with --floor"},
                      {"bench rate --memory disk", "'disk', but must be host or gpu"},
                      {"bench rate --memory GPU --floor", "gpu cannot be used with --floor"},
                      {"bench connect --memory gpu", "gpu cannot be used with connect"},
                      {"bench rate --soak 1", "--soak cannot be used with rate"},
                      {"bench all-reduce --soak 1 -n 5", "-n and -w cannot be used with --soak"},
                      {"bench all-reduce --soak 0", "--soak is '0'"},
                      {"bench rate --arrivals x", "--arrivals cannot be used with rate"},
                      {"bench connect -n 5", "takes --connections"},
                      {"bench all-reduce --floor", "--floor cannot be used with all-reduce"},
                      {"bench all-reduce --ranks 1", "from 2 to 1024"},
                      {"bench all-reduce --ranks 1024 -e 64G", "the buffers need"}});
}

TEST(Usage, ExplainsAPluginThatCannotBeUsed) {
  expect_refusals(1,
                  {{"bench rate --plugin ./absent.so", "absent.so"},
                   {"bench rate --plugin libm.so.6", "is not an NCCL net plugin"},
                   {"bench rate --plugin tests/bench/faulty_plugin.so --abi 9", "ncclNetPlugin_v9"},
                   {"bench rate --device 5", "the plugin has 1 device(s)"}});
}

TEST(Usage, FindsThePluginAfterTheInstalledTreeIsMoved) {
  namespace fs = std::filesystem;
  const fs::path tree = fs::absolute("tests/bench/moved-tree");
  const fs::path bin = tree / fs::path(WEFT_BINDIR).relative_path();
  const fs::path lib = tree / fs::path(WEFT_LIBDIR).relative_path();
  fs::remove_all(tree);
  fs::create_directories(bin);
  fs::create_directories(lib);
  fs::copy("weft", bin);
  const auto run = [&] { return Command("bench all-reduce -e 8", {}, bin / "weft").finish(); };

  EXPECT_THAT(run().err, HasSubstr("name a plugin with --plugin"));
  fs::copy("libnccl-net-weft.so", lib);
  EXPECT_THAT(run().out, testing::AllOf(HasSubstr(lib.string()), HasSubstr(": 0 OK")));
  fs::remove_all(tree);
}

TEST(Settings, ShowsCurrentValuesAndTheReferencePage) {
  EXPECT_THAT(weft("settings", {{"WEFT_RAILS", "a7,b7"}}).out, HasSubstr("a7,b7"));
  EXPECT_THAT(weft("settings --markdown").out, HasSubstr("| `WEFT_RAILS`"));
}

TEST(Settings, FailsOnABadValue) {
  const Outcome run = weft("settings", {{"WEFT_RAILS", "a,b,c,d,e,f,g,h,i"}});
  EXPECT_EQ(run.status, 1);
  EXPECT_THAT(run.err, HasSubstr("WEFT_RAILS"));
}

TEST(InterfaceFilter, FollowsTheRulesOfNcclSocketIfname) {
  EXPECT_TRUE(interface_allowed("ib,eth", "eth10"));
  EXPECT_FALSE(interface_allowed("ib,", "eth10"));
  EXPECT_FALSE(interface_allowed("=eth1", "eth10"));
  EXPECT_FALSE(interface_allowed("^lo,docker", "docker0"));
  EXPECT_TRUE(interface_allowed("^=eth1", "eth10"));
}

}  // namespace
}  // namespace weft::bench::test
