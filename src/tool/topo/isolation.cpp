// Forks the child that reads a topology file, and collects its result through a pipe.
#include "tool/topo/isolation.h"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "common/error.h"
#include "common/format.h"
#include "common/unique_fd.h"

namespace weft::tool::topo {
namespace {

constexpr unsigned kSecondsAllowed = 20;

// Writes the result or the error's text to `pipe`. The exit status says which it is.
[[noreturn]] void run_child(const std::function<std::string()>& work, int pipe) {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(SIGALRM, SIG_DFL);
  alarm(kSecondsAllowed);
  std::string text;
  int status = EXIT_SUCCESS;
  try {
    text = work();
  } catch (const std::exception& error) {
    text = error.what();
    status = EXIT_FAILURE;
  }
  std::FILE* file = fdopen(pipe, "w");
  if (!file || std::fwrite(text.data(), 1, text.size(), file) != text.size() ||
      std::fclose(file) != 0)
    std::abort();
  std::_Exit(status);
}

}  // namespace

std::string run_isolated(const std::function<std::string()>& work, const std::string& origin) {
  // waitpid cannot report a child's status if the caller of weft left SIGCHLD ignored.
  std::signal(SIGCHLD, SIG_DFL);
  std::array<int, 2> ends{};
  const pid_t child = pipe(ends.data()) == 0 ? fork() : -1;
  if (child < 0) throw std::system_error(errno, std::generic_category(), "starting a process");
  if (child == 0) run_child(work, ends[1]);
  close(ends[1]);
  const UniqueFd reader(ends[0]);
  std::string text;
  std::array<char, 1 << 16> block{};
  for (ssize_t count; (count = read(reader.number(), block.data(), block.size())) > 0;)
    text.append(block.data(), count);
  int status = 0;
  waitpid(child, &status, 0);
  if (status == 0) return text;
  if (WIFEXITED(status) && !text.empty()) throw std::runtime_error(text);
  throw SetupError(Blame::usage,
                   WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM
                       ? formatted("reading {} takes more than {} s", origin, kSecondsAllowed)
                       : formatted("hwloc cannot read {}, because an object in it lacks an "
                                   "attribute, is out of place or is nested too deeply",
                                   origin),
                   "write it again with `lstopo FILE.xml`, and do not edit it");
}

}  // namespace weft::tool::topo
