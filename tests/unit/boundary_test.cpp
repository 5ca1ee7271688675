// Tests how pointers, exceptions and warnings cross the C interface to NCCL.
#include "plugin/api/boundary.h"

#include <gmock/gmock.h>

#include <cstdarg>

#include "common/opaque.h"

namespace weft {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

struct First {
  int padding = 1;
};
struct Second {
  int value = 42;
};
struct Both : First, Second {};

template <class Argument>
concept Wraps = requires(Argument argument) { Opaque<Second>::wrap(argument); };

extern "C" int read_through_c(void* opaque) { return Opaque<Second>::unwrap(opaque)->value; }

TEST(Opaque, AWrappedPointerUnwrapsToTheSameObjectAndOtherTypesDoNotCompile) {
  Both both;
  Second* pointer = &both;
  EXPECT_EQ(Opaque<Second>::wrap(pointer), pointer);
  EXPECT_EQ(read_through_c(Opaque<Second>::wrap(pointer)), 42);
  EXPECT_EQ(read_through_c(Opaque<Second>::wrap(&both)), 42);
  static_assert(Wraps<Second*> && !Wraps<Second**> && !Wraps<First*> && !Wraps<void*>);
}

std::vector<std::string> warnings;

void collect(abi::LogLevel level, unsigned long flags, const char* /*file*/, int /*line*/,
             const char* format, ...) {
  std::array<char, 1024> text;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text.data(), text.size(), format, arguments);
  va_end(arguments);
  if (level == abi::LogLevel::warn && flags == abi::kLogAll) warnings.emplace_back(text.data());
}

template <class Exception>
abi::Result throwing(const Exception& exception) {
  warnings.clear();
  plugin::api::use_logger(collect);
  return plugin::api::at_boundary("listen", [&]() -> Result<> { throw exception; });
}

TEST(Boundary, AnExceptionBecomesAResultAndOneWarning) {
  EXPECT_EQ(throwing(SetupError(Blame::usage, "100%s wrong", "mend it")),
            abi::Result::invalid_usage);
  EXPECT_THAT(warnings, ElementsAre("NET/Weft listen failed: 100%s wrong. Remedy: mend it"));
  EXPECT_EQ(throwing(std::bad_alloc()), abi::Result::system_error);
  EXPECT_THAT(warnings, ElementsAre(AllOf(HasSubstr("out of host memory"), HasSubstr("Remedy"))));
  EXPECT_EQ(throwing(First{}), abi::Result::internal_error);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("Remedy")));
}

TEST(Boundary, ATeardownCallSucceedsEvenIfItsBodyThrows) {
  EXPECT_EQ(plugin::api::during_teardown("close", [] { throw std::bad_alloc(); }),
            abi::Result::success);
}

}  // namespace
}  // namespace weft
