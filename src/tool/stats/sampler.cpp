// Collects the processes' snapshots and their NICs' counters, and waits only a few seconds for
// each.
#include "tool/stats/sampler.h"

#include <algorithm>
#include <set>
#include <stdexcept>

#include "common/text.h"
#include "topology/host.h"

namespace weft::tool::stats {
namespace {

constexpr std::chrono::milliseconds kPollPeriod{5}, kBriefWait{200};

// Calls `done` with the time that has passed, until it returns true. Returns false if `pause` does.
bool poll_until(const Sampler::Pause& pause, const auto& done) {
  const Time start = std::chrono::steady_clock::now();
  while (!done(std::chrono::steady_clock::now() - start)) {
    if (!pause(kPollPeriod)) return false;
  }
  return true;
}

bool is_ready(const std::future<EfaReading>& reading) {
  return reading.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

std::set<std::string> efa_rails_in_use(const ProcessReport& process) {
  std::set<std::string> names;
  if (!process.snapshot) return names;
  for (const Device& device : process.snapshot->devices) {
    for (const RailTraffic& rail : device.rails) {
      if (in_use(device) && efa_nic_of(rail.name.text())) names.insert(rail.name.text());
    }
  }
  return names;
}

}  // namespace

std::optional<Report> Sampler::sample() {
  Report report;
  report.hosts[printable(topology::host_name())] =
      pids_.empty() ? Unseen{find_unreadable_processes(), proc_hides_other_users()} : Unseen{};
  if (!ask_processes(report) || !read_nics(report)) return {};
  if (std::exchange(first_, false)) {
    for (const pid_t pid : pids_) {
      if (std::ranges::count(report.processes, pid, &ProcessReport::pid) == 0)
        throw std::runtime_error(not_found(pid));
    }
  }
  report.sort();
  return report;
}

bool Sampler::ask_processes(Report& report) {
  std::set<pid_t> silent;
  for (Query& query : unanswered_) {
    if (!query.poll()) silent.insert(query.process().pid);
  }
  unanswered_.clear();
  std::vector<Query> queries = find_processes(pids_);
  const auto settled = [&](auto waited) {
    return std::ssize(queries) == std::ranges::count_if(queries, [&](Query& query) {
             return query.poll() || waited > kLongestWaitForAnswer ||
                    (waited > kBriefWait && silent.contains(query.process().pid));
           });
  };
  if (!poll_until(pause_, settled)) return false;
  for (Query& query : queries) {
    if (!query.answered()) {
      // A process that has ended since it was found is not one that fails to answer.
      if (!query.running()) continue;
      query.give_up();
    }
    const Process& process = query.process();
    report.processes.push_back({.host = report.hosts.begin()->first,
                                .pid = process.pid,
                                .command = process.command,
                                .identity = process.identity,
                                .snapshot = process.snapshot,
                                .problem = process.problem ? process.problem : "",
                                .time = process.time});
    if (!query.answered()) unanswered_.push_back(std::move(query));
  }
  return true;
}

bool Sampler::read_nics(Report& report) {
  std::erase_if(readings_, [](const auto& entry) { return is_ready(entry.second); });
  std::vector<std::string> started;
  for (const ProcessReport& process : report.processes) {
    for (const std::string& rail : efa_rails_in_use(process)) {
      if (readings_.contains(rail)) continue;
      readings_.emplace(rail, start_reading_efa(*efa_nic_of(rail)));
      started.push_back(rail);
    }
  }
  const auto ready = [&](const std::string& rail) { return is_ready(readings_.at(rail)); };
  const auto settled = [&](auto waited) {
    return std::ranges::all_of(started, ready) || waited > kLongestWaitForAnswer;
  };
  if (!poll_until(pause_, settled)) return false;
  std::map<std::string, EfaReading> finished;
  for (const std::string& rail : started) {
    if (ready(rail)) finished[rail] = readings_.extract(rail).mapped().get();
  }
  for (ProcessReport& process : report.processes) {
    for (const std::string& rail : efa_rails_in_use(process))
      process.nics[rail] = finished.contains(rail) ? finished[rail] : EfaReading{.answered = false};
  }
  return true;
}

}  // namespace weft::tool::stats
