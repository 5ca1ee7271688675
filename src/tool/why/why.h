// `weft why`: asks this host's processes for an inquiry, and reports each job's verdict.
#pragma once

#include <optional>
#include <span>

#include "diagnosis/verdict.h"
#include "tool/stats/reader.h"

namespace weft::tool::why {

// The values are the command's exit statuses.
enum class Status { nothing_found = 0, cause_found = 1, could_not_tell = 3, no_job = 4 };

struct Report {
  Status status() const;

  std::string job;
  std::vector<stats::Process> processes;      // The job's processes on this host.
  std::optional<diagnosis::Verdict> verdict;  // Empty if the job is neither stalled nor slow.
};

// Gives a report for each job, with the worst first. It takes about four seconds.
std::vector<Report> ask(std::span<const pid_t> pids);

std::string to_text(std::span<const Report> reports);
std::string to_json(std::span<const Report> reports);

}  // namespace weft::tool::why
