// Runs ./weft as a user would, on loopback and for a bounded time.
#pragma once

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

namespace weft::bench::test {

using Variables = std::map<std::string, std::string>;
using Cells = std::vector<std::string>;

struct Outcome {
  int status;  // As a shell reports it.
  std::string out, err;

  // The lines of `out` that do not start with #, split at spaces.
  std::vector<Cells> rows() const;
};

class Command {
 public:
  // `arguments` is split at spaces. Settings of Weft, NCCL and launchers are not inherited.
  explicit Command(const std::string& arguments, const Variables& variables = {},
                   const std::string& program = "./weft");
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command();

  pid_t pid() const { return pid_; }
  std::vector<pid_t> children() const;
  void await_output(const std::string& text) const;
  // Fails the test if any process that the command started goes on running.
  Outcome finish();

 private:
  int out_, err_;
  pid_t pid_;
};

inline Outcome weft(const std::string& arguments, const Variables& variables = {}) {
  return Command(arguments, variables).finish();
}

int free_loopback_port();

}  // namespace weft::bench::test
