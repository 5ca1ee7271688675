// The program behind tests/efa/run and tests/efa/control.
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <stdexcept>

#include "common/format.h"
#include "common/quantity.h"
#include "common/text.h"
#include "efa/machine.h"

namespace efa {
namespace {

using weft::formatted;

// The exit status for a failure of the emulator itself. env and timeout use the same value.
constexpr int kOwnFailure = 125;

constexpr const char* kRunHelp = R"(Usage: tests/efa/run [OPTION...] -- COMMAND...

Runs a command on a machine with emulated EFA devices.

  --build FOLDER         a build configured --with-rdma-core: $EFA_EMULATOR_BUILD, or build/check
  --libfabric PREFIX     $EFA_EMULATOR_LIBFABRIC, or the prefix given to --with-rdma-core

)";

constexpr const char* kControlHelp = R"(Usage: tests/efa/control ACTION

Acts on the machine that tests/efa/run has started. A NIC is an index, a name or "all".

  counters [NIC]            a table of traffic and of resources held
  fail NIC                  its own operations fail at once, and peers find it silent
  cut-off NIC               nothing passes either way
  slow NIC MEGABITS         in each direction
  stall-admin NIC SECONDS   an admin command waits that long for ETIME, and later ones get ENODEV
  refuse-addresses NIC      it makes no address handles
  restore NIC               undoes all of these
  limit OPTION...           changes limits; tests/efa/run --help lists them
)";

void prepend(const char* variable, const std::string& path) {
  const std::string rest = weft::environment(variable);
  setenv(variable, (rest.empty() ? path : path + ":" + rest).c_str(), 1);
}

[[noreturn]] void exec_on(const Machine& machine, char** command) {
  const auto folder = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  const std::string libfabric = weft::environment("EFA_EMULATOR_LIBFABRIC");
  for (const auto& [name, value] : machine.environment()) setenv(name.c_str(), value.c_str(), 1);
  prepend("LD_LIBRARY_PATH", (libfabric.empty() ? RDMA_CORE_PREFIX : libfabric) + "/lib");
  // The packaged libfabric's RPATH overrides LD_LIBRARY_PATH, so only preloading can replace the
  // libibverbs that it loads.
  prepend("LD_PRELOAD", folder / "libemulated-efa.so");
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
  execvp(command[0], command);
  const int error = errno;
  std::fprintf(stderr, "emulated EFA: cannot run %s: %s\n", command[0], std::strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

// Makes a machine, runs the command on it, and forwards signals to the command. Returns the
// command's wait status.
int supervise(const Options& options, char** command) {
  sigset_t relayed, before;
  sigemptyset(&relayed);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&relayed, number);
  }
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &relayed, &before);
  const Machine machine(options);
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "fork");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    exec_on(machine, command);
  }
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const int number = sigwaitinfo(&relayed, &signal);
    // A signal from the terminal is not forwarded, because the command has already received it.
    if (number > 0 && number != SIGCHLD && signal.si_code != SI_KERNEL) kill(child, number);
  }
  return status;
}

int run(const Options& words, char** arguments) {
  const auto dashes = std::ranges::find(words, "--");
  if (std::any_of(words.begin(), dashes, [](auto& w) { return w == "--help" || w == "-h"; })) {
    std::printf("%s%s", kRunHelp, options_help().c_str());
    return 0;
  }
  if (words.end() - dashes < 2) throw std::invalid_argument("give a command after --; see --help");
  const int status = supervise({words.begin(), dashes}, arguments + (dashes - words.begin()) + 1);
  if (WIFEXITED(status)) return WEXITSTATUS(status);
  prctl(PR_SET_DUMPABLE, 0);
  sigset_t none;
  sigemptyset(&none);
  std::signal(WTERMSIG(status), SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::raise(WTERMSIG(status));
  return 128 + WTERMSIG(status);
}

std::vector<int> chosen_nics(const Machine& machine, std::string_view word) {
  word = weft::trim(word);
  std::vector<int> nics;
  for (int i = 0; i < machine.nics(); ++i) {
    for (const std::string& name : {std::string("all"), std::to_string(i), machine.nic_name(i),
                                    machine.nic_name(i) + "-rdm"}) {
      if (weft::iequals(word, name)) nics.push_back(i);
    }
  }
  if (!nics.empty()) return nics;
  throw std::invalid_argument(formatted("there is no NIC \"{}\"; give 0 to {}, a name or all",
                                        weft::printable(word), machine.nics() - 1));
}

std::chrono::duration<double> seconds_in(std::string_view word) {
  word = weft::trim(word);
  double seconds = -1;
  const char* const end = std::from_chars(word.begin(), word.end(), seconds).ptr;
  if (end == word.end() && seconds >= 0 && seconds <= 86400) {
    return std::chrono::duration<double>(seconds);
  }
  throw std::invalid_argument("give the time in seconds, from 0 to 86400, such as 30 or 0.5");
}

void print_counters(const Machine& machine, const std::vector<int>& nics) {
  const auto row = [](const auto&... cells) {
    std::puts(formatted("{:>3} {:<12} {:>12} {:>14} {:>9} {:>9} {:>9} {:>6} {:>9} {:>11} {:>7} "
                        "{:>13}",
                        cells...)
                  .c_str());
  };
  row("nic", "name", "bytes_sent", "bytes_received", "sends", "writes", "reads", "errors",
      "not_ready", "queue_pairs", "domains", "registrations");
  for (const int nic : nics) {
    const Counters c = machine.counters(nic);
    row(nic, machine.nic_name(nic), c.bytes_sent, c.bytes_received, c.sends, c.writes, c.reads,
        c.errors, c.not_ready, c.queue_pairs, c.domains, c.registrations);
  }
}

int control(const Options& words) {
  const auto is = [&](std::string_view action, std::size_t arguments) {
    return words.size() == arguments + 1 && weft::iequals(words[0], action);
  };
  if (is("--help", 0) || is("-h", 0)) return std::fputs(kControlHelp, stdout) < 0;
  const Machine machine;
  if (is("counters", 0) || is("counters", 1)) {
    print_counters(machine, chosen_nics(machine, words.size() > 1 ? words[1] : "all"));
  } else if (is("fail", 1)) {
    for (const int nic : chosen_nics(machine, words[1])) machine.fail(nic);
  } else if (is("cut-off", 1)) {
    for (const int nic : chosen_nics(machine, words[1])) machine.cut_off(nic);
  } else if (is("stall-admin", 2)) {
    const auto timeout = seconds_in(words[2]);
    for (const int nic : chosen_nics(machine, words[1])) machine.stall_admin(nic, timeout);
  } else if (is("refuse-addresses", 1)) {
    for (const int nic : chosen_nics(machine, words[1])) machine.refuse_addresses(nic);
  } else if (is("restore", 1)) {
    for (const int nic : chosen_nics(machine, words[1])) machine.restore(nic);
  } else if (is("slow", 2)) {
    const std::uint64_t megabits = weft::parse_count(words[2]).value_or(0);
    if (megabits == 0) throw std::invalid_argument("give the speed in whole megabits, from 1");
    for (const int nic : chosen_nics(machine, words[1])) machine.slow(nic, megabits);
  } else if (words.size() > 1 && weft::iequals(words[0], "limit")) {
    machine.limit({words.begin() + 1, words.end()});
  } else {
    throw std::invalid_argument("unknown action, or wrong number of arguments; see --help");
  }
  return 0;
}

}  // namespace
}  // namespace efa

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("use tests/efa/run or tests/efa/control");
  const efa::Options words(argv + 2, argv + argc);
  return std::string_view(argv[1]) == "run" ? efa::run(words, argv + 2) : efa::control(words);
} catch (const std::exception& error) {
  std::fprintf(stderr, "emulated EFA: %s\n", error.what());
  return efa::kOwnFailure;
}
