// Reads a process's place in a job from the variables of mpirun, srun or torchrun.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

namespace weft::bench {

// A function that returns the value of a variable, or nothing if the variable is unset or empty.
// process_variable() reads this process's environment, and tests supply their own.
using Environment = std::function<std::optional<std::string>(const char* name)>;
std::optional<std::string> process_variable(const char* name);

struct Address {
  std::string host;
  std::uint16_t port;

  // Parses HOST:PORT, in which an IPv6 address has brackets around it. Throws UsageError for
  // anything else.
  static Address parse(const std::string& text);
  std::string text() const;
};

struct Placement {
  int rank;
  int size;
  // The address at which rank 0 listens for the other ranks.
  Address root;
  // The text that all ranks of this run have, and by which rank 0 tells them from those of another
  // run. It is empty if neither --run-id nor the launcher gives one.
  std::string run;
  // True if the launcher says that all ranks are on this host.
  bool on_one_host;
};

// Returns this process's place in a job if a launcher started it as one of several ranks, and
// otherwise nothing. `root` and `run_id` are the values of --root and --run-id. Throws UsageError
// if those or the variables are invalid, if `root` is given outside such a job, or if nothing says
// where rank 0 runs.
std::optional<Placement> find_placement(const Environment& environment,
                                        const std::optional<std::string>& root,
                                        const std::optional<std::string>& run_id = {});

}  // namespace weft::bench
