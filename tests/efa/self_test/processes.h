// Runs test code in child processes. A process can never leave the emulated machine that it has
// joined, so each test needs a process of its own.
#pragma once

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <functional>
#include <thread>

#include "efa/machine.h"

namespace efa::test {

inline constexpr const char *kDirect = "--direct-path=yes", *kVerbs = "--direct-path=no";
inline constexpr std::array kPaths{kDirect, kVerbs};

class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::fflush(nullptr);
    pid_ = fork();
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(60);  // The alarm ends a child that hangs, so no wait in a test needs a timeout.
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::fflush(nullptr);
    _exit(testing::Test::HasFailure() ? 1 : 0);
  }
  Child(const Child&) = delete;
  ~Child() {
    if (pid_ > 0) end(SIGKILL);
  }

  pid_t pid() const { return pid_; }

  // Sends the child the signal, unless that is zero, and waits for it to end. Returns its wait
  // status.
  int end(int signal = 0) {
    int status = -1;
    kill(pid_, signal);
    waitpid(std::exchange(pid_, 0), &status, 0);
    return status;
  }

 private:
  pid_t pid_;
};

// Runs the body in a child process on a new machine, and returns the child's wait status.
inline int status_on(const Options& options, const std::function<void(const Machine&)>& body) {
  const Machine machine(options);
  return Child([&] {
           for (const auto& [name, text] : machine.environment()) {
             setenv(name.c_str(), text.c_str(), 1);
           }
           body(machine);
         })
      .end();
}

// Runs the body in a child process on a new machine, and expects the child to succeed.
inline void on(const Options& options, const std::function<void(const Machine&)>& body) {
  EXPECT_EQ(status_on(options, body), 0) << testing::PrintToString(options);
}

// Runs the body as `on` does, first with the direct path and then with verbs.
inline void on_both_paths(Options options, const std::function<void(const Machine&)>& body) {
  for (const char* path : kPaths) {
    options.emplace_back(path);
    on(options, body);
  }
}

// Returns a zeroed object that is shared with every process that is forked after this call.
template <class T>
T& shared() {
  return *new (mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0))
      T();
}

inline void pause_for(int microseconds = 20) {
  std::this_thread::sleep_for(std::chrono::microseconds(microseconds));
}

void until(const auto& holds) {
  while (!holds()) pause_for();
}

}  // namespace efa::test
