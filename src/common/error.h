// Every failure names what was observed and what to try.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <tl/expected.hpp>

namespace weft {

enum class Blame : std::uint8_t {
  caller,  // Broke NCCL's contract with a plugin.
  usage,   // A configuration that cannot work.
  peer,    // Or the path to it.
  system,
};

// What a provider said of an operation. Zero is success.
struct Fault {
  int code = 0;
  int provider_code = 0;
  explicit operator bool() const { return code != 0; }
};

// A connection's failure, kept until a call can report it. Making one allocates nothing.
struct Error {
  Blame blame;
  const char* cause;  // Each {} stands for one of `values`.
  const char* remedy;
  std::array<std::uint64_t, 2> values{};
  Fault fault{};

  std::string describe_cause() const;
};

// Thrown during set-up, and logged at the C boundary.
class SetupError : public std::runtime_error {
 public:
  SetupError(Blame blame, std::string_view cause, std::string_view remedy);
  Blame blame() const { return blame_; }
  std::string_view cause() const { return {what(), cause_size_}; }
  std::string_view remedy() const;

 private:
  Blame blame_;
  std::size_t cause_size_;
};

// A failed Result has been logged already.
template <class T = void>
using Result = tl::expected<T, Blame>;

}  // namespace weft
