// Weft's error types. Every failure has a cause, which says what was observed, and a remedy, which
// says what to try.
#pragma once

#include <array>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include <tl/expected.hpp>

namespace weft {

// Who is responsible for a failure. The blame decides which result code NCCL gets.
enum class Blame : std::uint8_t {
  caller,  // The caller broke the contract of NCCL's plugin API.
  usage,   // The user's configuration cannot work.
  peer,    // The remote process failed, or the network path to it did.
  // The local host, its NIC or a library failed.
  system,
};

// The error that libfabric reported for an operation: its positive FI_E* code, and the provider's
// own code (prov_errno). A `code` of zero means success. The alignment lets compilers keep a Fault
// in one register when it is part of a larger result.
struct alignas(8) Fault {
  int code = 0;
  int provider_code = 0;
  explicit operator bool() const { return code != 0; }
};

// A connection's failure, which is stored until a call from NCCL can report it. Constructing an
// Error allocates nothing.
struct Error {
  Blame blame;
  const char* cause;  // A string literal, in which each {} stands for one of `values`.
  const char* remedy;
  std::array<std::uint64_t, 2> values{};
  Fault fault{};

  std::string describe_cause() const;
};

// The exception that set-up code throws. It is caught and logged where NCCL's call entered Weft.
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

// A value, or the blame for a failure. Whoever returns a failure has already logged it.
template <class T = void>
using Result = tl::expected<T, Blame>;

}  // namespace weft
