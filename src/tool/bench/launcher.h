// Reads a process's place in a job from the variables of mpirun, srun or torchrun.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace weft::bench {

// The value of a variable, unless it is unset or empty.
using Environment = std::function<std::optional<std::string>(const char* name)>;
std::optional<std::string> process_variable(const char* name);

struct Address {
  std::string host;
  std::uint16_t port;

  // HOST:PORT, with brackets around an IPv6 address. Throws UsageError.
  static Address parse(const std::string& text);
  std::string text() const;
};

struct Placement {
  int rank;
  int size;
  Address root;  // Where rank 0 listens.
};

// Empty unless a launcher started this process as one of several. Throws UsageError.
std::optional<Placement> find_placement(const Environment& environment,
                                        const std::optional<std::string>& root);

}  // namespace weft::bench
