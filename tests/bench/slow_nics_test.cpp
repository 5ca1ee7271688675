// Tests which NICs `weft doctor` blames for given rates.
#include "tool/doctor/slow_nics.h"

#include <gmock/gmock.h>

#include <functional>
#include <string>

namespace weft::tool::doctor {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class SlowNics : public testing::Test {
 protected:
  // Adds a stream from each rank of `ring` to the next, at the rate that `rate` gives for the two.
  void add_ring(const std::vector<int>& ring, const std::function<double(int from, int to)>& rate) {
    for (int from = ring.back(); const int to : ring) {
      samples.push_back({0, from, to, rate(from, to), rated, copy_rate, crosses_nic, repeated});
      from = to;
    }
  }

  // Adds a stream from rank 0 to itself on each rail, starting with rail 0.
  void add_own_streams(const std::vector<double>& rates) {
    for (std::size_t rail = 0; rail < rates.size(); ++rail)
      samples.push_back({rail, 0, 0, rates[rail], rated, copy_rate, crosses_nic, repeated});
  }

  std::vector<std::string> blamed() const {
    std::vector<std::string> texts;
    for (const Slowness& slow : find_slow_nics(samples)) {
      std::string text = "rail " + std::to_string(slow.rail) + " of";
      for (const int rank : slow.ranks) text += " " + std::to_string(rank);
      texts.push_back(text + (slow.sending ? " sends" : "") + (slow.receiving ? " receives" : ""));
    }
    return texts;
  }

  std::vector<RateSample> samples;
  // These fields are copied into each sample that is added.
  int rated = 100'000;
  double copy_rate = 80'000;
  bool crosses_nic = true, repeated = false;
};

TEST_F(SlowNics, RatesThatDifferThreefoldFarBelowTheRatedSpeedPass) {
  add_own_streams({3000, 1000, 3000, 2000});
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, AnOutlierIsBlamedAlthoughItIsAboveATenthOfItsRatedSpeed) {
  add_own_streams({95'000, 95'000, 15'000, 95'000});
  EXPECT_THAT(blamed(), ElementsAre("rail 2 of 0 sends receives"));
}

TEST_F(SlowNics, OneGoodMeasurementClearsANic) {
  add_own_streams({9000, 10});
  repeated = true;
  add_own_streams({9000, 8000});
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, ALoadThatStartsDuringTheRunMakesNoOutlier) {
  add_own_streams({9000, 9000, 900});
  repeated = true;
  add_own_streams({1000, 800, 900});
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, ARateThatFailsOnAnIdleHostPassesOnABusyOne) {
  add_own_streams({100});
  EXPECT_THAT(blamed(), ElementsAre("rail 0 of 0 sends receives"));
  samples.front().copy_rate = 5000;
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, TenMegabitsFailOnAnyHostUnlessThatIsNearTheRatedSpeed) {
  copy_rate = 100;
  add_own_streams({10});
  EXPECT_THAT(blamed(), ElementsAre("rail 0 of 0 sends receives"));
  samples.front().rated = 10;
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, NicsOfDifferentRatedSpeedsAreNotCompared) {
  add_own_streams({90'000, 900});
  samples.back().rated = 1000;
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, StreamsThatStayInsideTheirHostsAreNotCompared) {
  crosses_nic = false;
  add_own_streams({30'000, 2000});
  EXPECT_THAT(blamed(), IsEmpty());
}

TEST_F(SlowNics, ASlowSenderAndASlowReceiverAreToldFromTheirPartners) {
  const auto rate = [](int from, int to) { return from == 1 || to == 3 ? 5000 : 90'000; };
  add_ring({0, 1, 2, 3, 4}, rate);
  repeated = true;
  add_ring({4, 3, 2, 1, 0}, rate);
  add_ring({0, 2, 4, 1, 3}, rate);
  EXPECT_THAT(blamed(), ElementsAre("rail 0 of 1 sends", "rail 0 of 3 receives"));
}

TEST_F(SlowNics, ANodeWhoseOnlyPartnersWereSlowIsNotBlamed) {
  const auto rate = [](int from, int to) {
    return from == 1 || to == 1 || from == 3 || to == 3 ? 10 : 9000;
  };
  add_ring({0, 1, 2, 3, 4, 5, 6, 7}, rate);
  repeated = true;
  add_ring({7, 6, 5, 4, 3, 2, 1, 0}, rate);
  EXPECT_THAT(blamed(), ElementsAre("rail 0 of 1 sends receives", "rail 0 of 3 sends receives"));
}

TEST_F(SlowNics, OfTwoNodesTheSlowerDirectionIsReported) {
  add_ring({0, 1}, [](int from, int) { return from == 1 ? 10 : 250; });
  ASSERT_THAT(blamed(), ElementsAre("rail 0 of 0 1"));
  EXPECT_EQ(find_slow_nics(samples).front().slowest.from, 1);
}

TEST_F(SlowNics, AllNodesAreBlamedTogetherIfNoStreamIsFast) {
  add_ring({0, 1, 2}, [](int, int) { return 10; });
  EXPECT_THAT(blamed(), ElementsAre("rail 0 of 0 1 2"));
}

}  // namespace
}  // namespace weft::tool::doctor
