// Tests RMA windows and signals in GPU memory, through the built plugin.
#include <cstring>

#include "gpu/buffer.h"
#include "gpu/gdrcopy.h"
#include "gpu/paths.h"
#include "plugin/harness/log.h"
#include "plugin/harness/member.h"

namespace weft::test {
namespace {

using gpu::Application;

TEST(GpuSignal, ASignalShowsOnlyOnceTheGpuCanSeeItsData) {
  // The first kind of GPU needs CUDA's flush, and the second needs GDRCopy's read.
  for (const auto& [path, ordering] :
       {std::pair(kDirect, "none"), {kDirect, "two-paths"}, {kEfaFabric, "none"}}) {
    const Job job = path.job({{"WEFT_RMA", "auto"}, {"STAND_IN_GPU_ORDERING", ordering}});
    run_group(job, 2, [](Rank& rank, Member& member) {
      const Application application;
      const int peer = 1 - rank.index;
      const PlacedBuffer outgoing(&application, MiB), incoming(&application, MiB);
      const PlacedBuffer on_gpu(&application, 64), on_host(nullptr, 64);
      const Place from{member.share(outgoing.bytes(), 0, abi::kPtrCuda)};
      const Place to{member.share(incoming.bytes(), 0, abi::kPtrCuda)};
      for (int seed = 0; const PlacedBuffer* signals : {&on_gpu, &on_host}) {
        const auto word = [&] {
          std::uint64_t value = 0;
          std::memcpy(&value, &signals->visible()[8], sizeof value);
          return value;
        };
        const std::uint64_t before = word();
        const Signal add{{member.share_signals(signals->bytes(),
                                               signals->on_gpu() ? abi::kPtrCuda : abi::kPtrHost),
                          8},
                         abi::kSignalAdd,
                         7};
        outgoing.write(++seed, MiB);
        member.wait(member.put(from, to, MiB, peer, add));
        member.await("the signal shows", [&] { return word() == before + 7; });
        incoming.expect(seed, MiB);
        member.meet();
      }

      outgoing.write(9, MiB);
      member.meet();
      Request* request = nullptr;
      EXPECT_OK(member.rma().get(from, to, MiB, peer, request));
      member.wait(request);
      incoming.expect(2, MiB);
      EXPECT_OK(member.rma().flush(to.window, peer, request));
      incoming.expect(9, MiB);
      member.meet();
      member.close();
      EXPECT_EQ(count_of("gdr_unpin_buffer"), 3);
    });
  }
}

constexpr std::size_t kWord = sizeof(std::uint64_t), kGpuPage = 64 * KiB;

// Sends this rank a put of `size` bytes whose signal adds to `word`, and waits until the GPU sees
// the word's new value. `memory` must be the GPU memory of the window that holds `word`, and the
// team must have only this rank.
void signal_self(Member& member, const Application& application, Bytes memory, Place word,
                 Place from = {}, Place to = {}, std::size_t size = 0) {
  const auto value = [&] {
    std::uint64_t sum = 0;
    std::memcpy(&sum, application.read(memory.subspan(word.offset, kWord)).data(), kWord);
    return sum;
  };
  const std::uint64_t before = value();
  member.wait(member.put(from, to, size, 0, Signal{word, abi::kSignalAdd, 5}));
  member.await("the signal shows", [&] { return value() == before + 5; });
}

TEST(GpuSignal, ASignalFollowsItsDataInAnyPageOfAWindowOfSeveralHandles) {
  for (const std::uint64_t flags :
       {std::uint64_t{0}, std::uint64_t{abi::kMemoryForceStrongOrder}}) {
    run_group(kDirect.job(), 1, [&](Rank&, Member& member) {
      const Application application;
      const PlacedBuffer outgoing(&application, KiB);
      const Bytes memory = application.map(1, 3).subspan(3 * kWord);
      const Place from{member.share(outgoing.bytes(), 0, abi::kPtrCuda)};
      Window* window = member.share(memory, flags, abi::kPtrCuda);
      const std::size_t second_handle = gpu::cuda::granule - 3 * kWord;
      for (const std::size_t offset :
           {std::size_t{0}, second_handle - kWord, second_handle, memory.size() - kWord}) {
        outgoing.write(offset, KiB);
        signal_self(member, application, memory, {window, offset}, from, {window, MiB}, KiB);
        EXPECT_EQ(application.read(memory.subspan(MiB, KiB)), outgoing.visible());
      }
      EXPECT_EQ(count_of("gdr_pin_buffer"), 1 + 4) << "one page for `outgoing` and for each signal";
      member.close();
      EXPECT_EQ(count_of("gdr_unpin_buffer"), 1 + 4);
    });
  }
}

TEST(GpuSignal, SignalsReachMorePagesThanBar1Holds) {
  run_group(kDirect.job({{"STAND_IN_GPU_BAR1_PAGES", "3"}}), 1, [](Rank&, Member& member) {
    const Application application;
    const Bytes memory = application.map(1);
    Window* window = member.share_signals(memory, abi::kPtrCuda);
    for (std::size_t turn = 0; turn < 20; ++turn)
      signal_self(member, application, memory, {window, turn % 7 * kGpuPage});
  });
}

TEST(GpuSignal, ASignalWhosePageCannotBeMappedFailsItsTeamWithTheCause) {
  run_group(kDirect.job({{"STAND_IN_GPU_BAR1_PAGES", "1"}}), 1, [](Rank&, Member& member) {
    const Application application;
    const Signal signal{{member.share(application.map(1), 0, abi::kPtrCuda), kGpuPage}};
    member.put({}, {}, 0, 0, signal);
    until("progress fails", [&] { return member.rma().progress() != Result::success; });
    expect_one_warning({"GDRCopy could not map", "BAR1"});
  });
}

TEST(StandInGdrCopy, PinsWithinOneHandleOnly) {
  run_alone({}, [](Rank&) {
    const Bytes memory = Application().map(1, 2);
    const auto gdrcopy = gpu::must(gpu::GdrCopy::open());
    EXPECT_TRUE(gdrcopy->map(memory.first(gpu::cuda::granule)).has_value());
    EXPECT_TRUE(gdrcopy->map(memory.last(gpu::cuda::granule)).has_value());
    EXPECT_FALSE(gdrcopy->map(memory.first(gpu::cuda::granule + 1)).has_value());
  });
}

TEST(GpuSignal, AMappingThatIsRefusedFailsItsWindowWithTheCause) {
  run_group(kDirect.job({{"STAND_IN_GPU_REFUSE", "bar1"}}), 1, [](Rank&, Member& member) {
    const Application application;
    Window* window = nullptr;
    EXPECT_EQ(member.rma().register_window(application.allocate(KiB), abi::kPtrCuda, 0, window),
              Result::system_error);
    expect_one_warning({"gdr_pin_buffer", "BAR1"});
  });
}

TEST(GpuSignal, DecliningRmaListsEveryMissingFeatureAndSendsStillWork) {
  run_connected(
      kTagged.job({{"STAND_IN_GPU_REFUSE", "gdrdrv,p2p"}}), [](Rank&, Connection& connection) {
        EXPECT_NE(OneSided::load(kLibrary)->init(record_log), Result::success);
        const std::string said = testing::PrintToString(take_info(abi::kLogInit | abi::kLogNet));
        for (const char* missing :
             {"declines RMA", "tagged protocol, which", "reaches host memory only", "/dev/gdrdrv"})
          EXPECT_PRED2(contains, said.substr(said.find("declines RMA")), missing);
        transfer(connection, PlacedRegion(connection, nullptr, MiB), MiB);
      });
}

}  // namespace
}  // namespace weft::test
