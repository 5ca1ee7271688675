// Tests the parsing of the WEFT_ settings, and that docs/settings.md is current.
#include "common/settings/settings.h"

#include <gmock/gmock.h>

#include <cstdlib>
#include <fstream>
#include <sstream>

#include "common/error.h"
#include "common/quantity.h"
#include "common/text.h"
#include "sim/random.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class SettingsTest : public testing::Test {
 protected:
  void set(const char* name, const char* value) {
    setenv(name, value, 1);
    names_.push_back(name);
  }
  void TearDown() override {
    for (const char* name : names_) unsetenv(name);
  }

 private:
  std::vector<const char*> names_;
};

TEST_F(SettingsTest, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"65536", "64K", "64k", " 64 KiB\r\n", "64KB", "\"64K\"", "'64k'"}) {
    set("WEFT_STRIPE_MIN", text);
    EXPECT_EQ(read_settings().stripe_min, 65536U) << text;
  }
}

TEST_F(SettingsTest, ASizeJustOutsideTheEnginesRangeIsClampedToThatRange) {
  for (const auto& [text, used] : {std::pair{"8K", 8064U}, {"8065", 8064U}, {"8000", 8000U}}) {
    set("WEFT_EAGER_MAX", text);
    EXPECT_EQ(read_settings().eager_max, used) << text;
  }
  for (const auto& [text, used] : {std::pair{"0", 128U}, {"64", 128U}, {"129", 129U}}) {
    set("WEFT_STRIPE_MIN", text);
    EXPECT_EQ(read_settings().stripe_min, used) << text;
  }
}

TEST_F(SettingsTest, TheStripeSizeFollowsTheLoadUnlessItIsSet) {
  EXPECT_EQ(read_settings().stripe_min, std::nullopt);
  EXPECT_THAT(describe_settings(), HasSubstr("by load"));
  set("WEFT_STRIPE_MIN", "128K");
  EXPECT_EQ(read_settings().stripe_min, 128U << 10);
  EXPECT_THAT(describe_settings(), testing::Not(HasSubstr("by load")));
}

TEST_F(SettingsTest, SwitchesAreReadAsPeopleTypeThem) {
  for (const char* text : {"0", "no", "NO", "Off\r", " false "}) {
    set("WEFT_BACKSTOP", text);
    EXPECT_FALSE(read_settings().backstop) << text;
  }
  for (const char* text : {"1", "yes", "On", "TRUE", "", "  "}) {
    set("WEFT_BACKSTOP", text);
    EXPECT_TRUE(read_settings().backstop) << text;
  }
}

TEST_F(SettingsTest, ATimeoutMayHaveAUnit) {
  set("WEFT_CONNECT_TIMEOUT", "2 min");
  EXPECT_EQ(read_settings().connect_timeout, 120U);
}

TEST_F(SettingsTest, TheRailTimeoutIsInMilliseconds) {
  EXPECT_EQ(read_settings().rail_timeout, 0U) << "the device chooses the default";
  for (const char* text : {"2000", "2000ms", "2 s"}) {
    set("WEFT_RAIL_TIMEOUT", text);
    EXPECT_EQ(read_settings().rail_timeout, 2000U) << text;
  }
  for (const char* text : {"0", "9", "0.5s"}) {
    set("WEFT_RAIL_TIMEOUT", text);
    EXPECT_THAT(read_settings, ThrowsMessage<SetupError>(HasSubstr("milliseconds, from 10 to")));
  }
}

TEST_F(SettingsTest, FailoverIsOnUnlessTurnedOff) {
  EXPECT_TRUE(read_settings().failover);
  set("WEFT_FAILOVER", "no");
  EXPECT_FALSE(read_settings().failover);
}

TEST_F(SettingsTest, RailsAreGroupedWhateverTheSpacing) {
  set("WEFT_RAILS", " a , b; c,d, ;\r\n");
  EXPECT_EQ(read_settings().rails, (RailGroups{{"a", "b"}, {"c", "d"}}));
}

TEST_F(SettingsTest, TheErrorForABadValueNamesItAndTheAllowedRange) {
  for (const char* text : {"0", "17", "-1", "1.5", "two", "2x", "0x2", "99999999999999999999"}) {
    set("WEFT_WORKERS", text);
    EXPECT_THAT(read_settings,
                ThrowsMessage<SetupError>(AllOf(HasSubstr(std::string("WEFT_WORKERS=\"") + text),
                                                HasSubstr("from 1 to 16"))));
  }
}

TEST_F(SettingsTest, BadRailsAreRefused) {
  for (const char* text : {";", "a b", "a,b,c,d,e,f,g,h,i"}) {
    set("WEFT_RAILS", text);
    EXPECT_THAT(read_settings, ThrowsMessage<SetupError>(HasSubstr("1 to 8 rails"))) << text;
  }
}

TEST_F(SettingsTest, EveryBadValueIsNamedOnOneLine) {
  set("WEFT_EAGER_MAX", "1M");
  set("WEFT_BACKSTOP", "may\nbe");
  EXPECT_THAT(read_settings, ThrowsMessage<SetupError>(AllOf(HasSubstr("WEFT_EAGER_MAX=\"1M\""),
                                                             HasSubstr("\"may?be\""))));
}

TEST_F(SettingsTest, AMisspeltNameGetsAWarningThatSuggestsTheNearestSetting) {
  set("WEFT_RAILS", "lo");
  set("WEFT_RAIL", "lo");
  set("weft_workers", "1");
  EXPECT_THAT(misspelt_settings(),
              ElementsAre(AllOf(HasSubstr("WEFT_RAIL is"), HasSubstr("mean WEFT_RAILS?")),
                          HasSubstr("mean WEFT_WORKERS?")));
}

TEST_F(SettingsTest, TheReferencePageIsCurrent) {
  if (environment("srcdir").empty()) GTEST_SKIP() << "srcdir, which make check sets, is unset";
  std::stringstream page;
  page << std::ifstream(environment("srcdir") + "/docs/settings.md").rdbuf();
  EXPECT_EQ(page.str(), settings_reference()) << "run: weft settings --markdown > docs/settings.md";
}

TEST(Quantity, ASizeThatOverflowsIsRefused) {
  EXPECT_EQ(parse_size("17179869183G"), 17179869183ULL << 30);
  EXPECT_EQ(parse_size("17179869184G"), std::nullopt);
}

TEST(Quantity, AFormattedSizeParsesBackToTheSameValue) {
  sim::Random random(1);
  for (int i = 0; i < 2000; ++i) {
    const std::uint64_t size = std::uint64_t{random.below(5000)} << random.below(45);
    ASSERT_EQ(parse_size(format_size(size)), size);
  }
}

}  // namespace
}  // namespace weft
