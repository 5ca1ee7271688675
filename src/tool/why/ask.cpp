// Requests an inquiry of each process, waits for the answers, and merges them by job.
#include <algorithm>
#include <map>
#include <thread>
#include <tuple>

#include "common/process_state.h"
#include "tool/why/why.h"

namespace weft::tool::why {
namespace {

using namespace std::chrono_literals;
using diagnosis::Finding;
using Clock = std::chrono::steady_clock;

// A round that is under way must end before the requested one begins.
constexpr auto kLongestWait = 10s;

// Gives, for each query, whether its process has answered the request.
std::vector<bool> await_inquiries(std::span<stats::Query> queries) {
  std::vector<std::uint64_t> requests;
  for (stats::Query& query : queries) requests.push_back(query.request_inquiry());
  std::vector<bool> answered(queries.size());
  for (const Time end = Clock::now() + kLongestWait; Clock::now() < end;) {
    bool waiting = false;
    for (std::size_t index = 0; index < queries.size(); ++index) {
      stats::Query& query = queries[index];
      if (answered[index] || is_stopped(query.process().pid) || !query.running()) continue;
      if (query.poll()) {
        const auto& snapshot = query.process().snapshot;
        if (!snapshot) continue;
        answered[index] = snapshot->answer.request >= requests[index];
        if (answered[index]) continue;
        query.ask_again();
      }
      waiting = true;
    }
    if (!waiting) break;
    std::this_thread::sleep_for(100ms);
  }
  return answered;
}

diagnosis::Verdict no_answer() {
  return {"no_answer",
          false,
          "no process of the job on this host took part in the inquiry",
          "run `weft why` on another node, with the weft that came with the job's plugin; a job "
          "with WEFT_BACKSTOP=no takes no part",
          {}};
}

constexpr const char* kJobEnded = "job_ended";

diagnosis::Verdict job_ended() {
  return {
      kJobEnded,
      true,
      "the job's processes on this host ended, or stopped using Weft, during the inquiry",
      "none if the job has finished; otherwise read its log, where Weft's errors name the cause",
      {}};
}

}  // namespace

Status Report::status() const {
  if (!verdict) return Status::nothing_found;
  if (verdict->cause == std::string_view(kJobEnded)) return Status::no_job;
  return verdict->certain ? Status::cause_found : Status::could_not_tell;
}

std::vector<Report> ask(std::span<const pid_t> pids) {
  std::vector<stats::Query> queries = stats::find_processes(pids);
  for (const pid_t pid : pids) {
    if (std::ranges::none_of(queries, [&](auto& query) { return query.process().pid == pid; }))
      throw std::runtime_error(stats::not_found(pid));
  }
  const std::vector<bool> answered = await_inquiries(queries);
  struct Job {
    Report report;
    diagnosis::Findings findings;
    bool answered = false, running = false;
  };
  std::map<std::pair<std::string, std::uint64_t>, Job> jobs;  // By name and launch.
  for (std::size_t index = 0; index < queries.size(); ++index) {
    const stats::Process& process = queries[index].process();
    const ProcessName& name = process.identity.process;
    Job& job = jobs[{process.identity.job.text(), process.identity.launch}];
    job.report.processes.push_back(process);
    job.answered |= answered[index];
    job.running |= queries[index].running();
    if (answered[index] && process.snapshot)
      job.findings.add_encoded(process.snapshot->answer.findings);
    // This command can see a stopped process even if no other rank shares its host.
    if (name.pid != 0 && is_stopped(process.pid))
      job.findings.add(
          {.subject = name, .witness = {.host = {"weft why"}}, .kind = Finding::Kind::stopped});
  }
  std::vector<Report> reports;
  for (auto& [key, job] : jobs) {
    job.report.job = key.first;
    if (job.answered || !job.findings.empty()) {
      job.report.verdict = judge(job.findings);
    } else {
      job.report.verdict = job.running ? no_answer() : job_ended();
    }
    reports.push_back(std::move(job.report));
  }
  std::ranges::stable_sort(reports, std::greater(), [](const Report& report) {
    const Status status = report.status();
    return std::tuple(status == Status::cause_found, status == Status::could_not_tell,
                      status == Status::nothing_found);
  });
  return reports;
}

}  // namespace weft::tool::why
