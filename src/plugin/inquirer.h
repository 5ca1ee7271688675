// The thread that runs this process's part of an inquiry, and connects it to the workers, to the
// host's other ranks and to the log. Thread-safe.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <thread>

#include "common/error.h"
#include "common/settings/settings.h"
#include "diagnosis/inquiry.h"
#include "plugin/identity.h"
#include "plugin/local_ranks.h"
#include "plugin/watched_workers.h"

namespace weft::plugin {

class Inquirer final : public engine::Observer, diagnosis::Surroundings {
 public:
  // Without the backstop a process does not answer while NCCL makes no call, so it takes no part.
  Inquirer(const Identity& identity, const Settings& settings);
  ~Inquirer();

  const Identity& identity() const { return identity_; }
  void watch(Worker& worker, std::vector<std::string> nics);
  void forget(const Worker& worker);  // On return, the thread no longer uses the worker.

  // Passes on to the other ranks what a connection's failure shows of its peer. Returns the words
  // that the failure's log line should end with, to name the root cause. It waits briefly for the
  // thread, so the caller must hold no worker's lock.
  std::string explain_failure(const ProcessName& peer, const Error& error);
  // Begins an inquiry for `weft why`, unless one has been begun for this request.
  void ask(std::uint64_t request);
  stats::Answer answer() const;

  void on_note(ProcessId from, std::span<const std::byte> bytes) override;
  bool has_verdict() const override { return has_verdict_; }

 private:
  struct Failure {
    ProcessName peer;
    std::optional<diagnosis::Finding::Kind> fate;
  };

  void run();
  bool step();
  void announce(bool leaving);

  diagnosis::Observation observe() override;
  diagnosis::History history(std::uint64_t communicator, std::uint64_t last) override;
  void send(ProcessId to, std::string_view message) override;
  void start_measuring() override;
  std::vector<diagnosis::Link> stop_measuring() override;
  void warn(const std::string& line) override;

  const Identity& identity_;
  const bool enabled_;
  std::atomic<bool> has_verdict_ = false;

  // Guards the members up to the next mutex. Its holder only ever tries a worker's lock.
  mutable std::mutex mutex_;
  WatchedWorkers workers_;
  std::optional<LocalRanks> local_ranks_;
  diagnosis::Inquiry inquiry_;
  std::uint64_t collectives_ = 0;  // How many the process had entered at the last observation.
  Time active_at_{};

  // Guards the members below. A worker's lock may be held when it is taken.
  std::mutex inbox_mutex_;
  std::condition_variable wake_;
  std::vector<std::pair<ProcessId, std::string>> inbox_;
  // The failure that the thread is yet to pass on. It is cleared once `explanation_` is up to date.
  std::optional<Failure> failure_;
  std::condition_variable explained_;
  std::string explanation_;
  Time next_failure_at_{};  // Until this time, further failures share the latest explanation.
  bool stopping_ = false;

  std::thread thread_;
};

}  // namespace weft::plugin
