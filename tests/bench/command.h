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
  // The exit status as a shell reports it, which is 128 plus the signal's number after a fatal
  // signal.
  int status;
  std::string out, err;

  // Returns the rows of results: the lines of `out` that do not start with #, each split at spaces.
  std::vector<Cells> rows() const;
};

class Command {
 public:
  // Starts `program` with `arguments`, which is split at spaces. The process gets `variables`, and
  // inherits no setting of Weft, NCCL, libfabric or a launcher.
  explicit Command(const std::string& arguments, const Variables& variables = {},
                   const std::string& program = "./weft");
  Command(const Command&) = delete;
  Command& operator=(const Command&) = delete;
  ~Command();

  pid_t pid() const { return pid_; }
  std::vector<pid_t> children() const;
  // Waits until standard output contains `text`, and throws if the command ends or times out first.
  void await_output(const std::string& text) const;
  // Waits for the command to end. The test fails if the command hangs, or if any process that it
  // started keeps running.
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
