// Starts the weft command in a process group of its own, and captures its output in memfds.
#include "bench/command.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <rdma/fabric.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <sstream>
#include <thread>

#include "tool/bench/socket.h"

namespace weft::bench::test {
namespace {

using namespace std::chrono_literals;

bool eventually(auto condition, std::chrono::seconds limit = 120s) {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

std::vector<std::string> words_of(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string contents_of(int descriptor) {
  std::ifstream file("/proc/self/fd/" + std::to_string(descriptor));
  return {std::istreambuf_iterator<char>(file), {}};
}

std::vector<std::string> environment_with(Variables variables) {
  constexpr std::array kNotInherited{"WEFT_", "NCCL_",  "FI_",   "OMPI_",       "PMI",
                                     "MPI_",  "SLURM_", "RANK=", "WORLD_SIZE=", "MASTER_"};
  variables.emplace("WEFT_EVENTS_DIR", "none");
  const std::string leaks =
      fi_version() < FI_VERSION(1, 18) ? "/libfabric-1.17.supp" : "/libfabric-later.supp";
  variables.emplace("LSAN_OPTIONS", "print_suppressions=0:suppressions=" SOURCE_FOLDER + leaks);
  std::vector<std::string> entries;
  for (const auto& [name, value] : variables) entries.push_back((name + '=').append(value));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::none_of(kNotInherited, [&](auto start) { return text.starts_with(start); })) {
      entries.emplace_back(text);
    }
  }
  return entries;
}

std::vector<char*> null_terminated(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  std::ranges::transform(strings, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

std::vector<Cells> Outcome::rows() const {
  std::vector<Cells> found;
  std::istringstream lines(out);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with('#')) found.push_back(words_of(line));
  }
  return found;
}

Command::Command(const std::string& arguments, const Variables& variables,
                 const std::string& program)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  std::vector<std::string> words = words_of(arguments);
  words.insert(words.begin(), program);
  std::vector<std::string> entries = environment_with(variables);
  // All the ranks write to these two files, so the files are put in append mode, in which one
  // rank's lines cannot overwrite another's.
  for (const int file : {out_, err_}) fcntl(file, F_SETFL, O_APPEND);
  // Orphaned ranks become children of this process, so that finish() can detect them.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  pid_ = fork();
  if (pid_ < 0) throw std::runtime_error("cannot fork");
  setpgid(pid_, 0);
  if (pid_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(out_, STDOUT_FILENO);
  dup2(err_, STDERR_FILENO);
  execve(program.c_str(), null_terminated(words).data(), null_terminated(entries).data());
  _exit(127);
}

Command::~Command() {
  if (waitpid(-pid_, nullptr, WNOHANG) >= 0) kill(-pid_, SIGKILL);
  while (waitpid(-pid_, nullptr, 0) > 0) {
  }
  close(out_);
  close(err_);
}

std::vector<pid_t> Command::children() const {
  std::vector<pid_t> found;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const pid_t process = std::atoi(entry.path().filename().c_str());
    if (process > 0 && process != pid_ && getpgid(process) == pid_) found.push_back(process);
  }
  return found;
}

void Command::await_output(const std::string& text) const {
  const auto printed = [&] { return contents_of(out_).find(text) != std::string::npos; };
  eventually([&] { return printed() || waitpid(pid_, nullptr, WNOHANG) != 0; });
  if (!printed()) {
    throw std::runtime_error("weft never printed '" + text + "': " + contents_of(err_));
  }
}

Outcome Command::finish() {
  int status = -1;
  EXPECT_TRUE(eventually([&] { return waitpid(pid_, &status, WNOHANG) == pid_; })) << "weft hangs";
  EXPECT_TRUE(eventually([&] { return waitpid(-pid_, nullptr, WNOHANG) < 0; }, 10s))
      << "a rank outlived weft";
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), contents_of(out_),
          contents_of(err_)};
}

int free_loopback_port() {
  const Socket probe(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t length = sizeof address;
  if (bind(probe.descriptor(), reinterpret_cast<sockaddr*>(&address), length) != 0 ||
      getsockname(probe.descriptor(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    throw std::runtime_error("no free port on loopback");
  }
  return ntohs(address.sin_port);
}

}  // namespace weft::bench::test
