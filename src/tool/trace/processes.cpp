// Parses the names of processes, and decides each process's node and rank.
#include "tool/trace/processes.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "common/format.h"

namespace weft::tool::trace {
namespace {

bool all_digits(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
}

// Returns a host name up to its first dot, or all of it if it starts like an IPv4 address.
std::string without_domain(const std::string& host) {
  std::string first = host.substr(0, host.find('.'));
  return first.empty() || all_digits(first) ? host : first;
}

}  // namespace

ProcessName::ProcessName(std::string_view text) {
  constexpr std::string_view kBeforeRank = " (rank ";
  const std::size_t colon = text.rfind(':');
  const std::string_view tail = colon == std::string_view::npos ? "" : text.substr(colon + 1);
  const std::string_view digits = tail.substr(0, tail.find(' '));
  if (!all_digits(digits)) {
    host = text;
    return;
  }
  host = text.substr(0, colon);
  pid = digits;
  // A bracket that does not close was cut short, and may have lost digits of the rank.
  std::string_view bracket = tail.substr(digits.size());
  if (!bracket.starts_with(kBeforeRank) || !bracket.ends_with(')')) return;
  bracket.remove_prefix(kBeforeRank.size());
  bracket.remove_suffix(1);
  unsigned number = 0;
  if (all_digits(bracket) &&
      std::from_chars(bracket.data(), bracket.data() + bracket.size(), number).ec == std::errc())
    rank = number;
}

void ProcessName::complete_from(const ProcessName& other) {
  if (!rank) rank = other.rank;
  if (other.pid.empty() || (!pid.empty() && other.host.size() <= host.size())) return;
  host = other.host;
  pid = other.pid;
}

std::string ProcessName::host_and_pid() const { return pid.empty() ? host : host + ':' + pid; }

std::string Process::label() const {
  return rank && !ProcessName(name).rank ? formatted("{} (rank {})", name, *rank) : name;
}

std::string Process::short_label() const {
  return rank ? formatted("rank {} ({})", *rank, without_domain(host)) : name;
}

void name_processes(std::vector<Process>& processes, const std::vector<ProcessName>& names) {
  // One node may appear both as "node1" and as "node1.example.com". The short form is taken to mean
  // the long one, unless it could mean several.
  std::map<std::string, std::set<std::string>> long_forms;
  for (const ProcessName& name : names) {
    if (const std::string first = without_domain(name.host); first != name.host)
      long_forms[first].insert(name.host);
  }
  // If NCCL gives two processes the same rank, those are ranks in different communicators, and none
  // of NCCL's ranks can be taken for a rank in the job.
  std::set<unsigned> nccl_ranks;
  const bool nccl_ranks_differ = std::ranges::all_of(processes, [&](const Process& process) {
    return !process.nccl.rank || nccl_ranks.insert(*process.nccl.rank).second;
  });
  for (std::size_t i = 0; i < processes.size(); ++i) {
    Process& process = processes[i];
    const ProcessName& name = names[i];
    const std::set<std::string>& forms = long_forms[name.host];
    process.host = forms.size() == 1 ? *forms.begin() : name.host;
    process.name = name.host_and_pid() + (name.rank ? formatted(" (rank {})", *name.rank) : "");
    process.rank = name.rank || !nccl_ranks_differ ? name.rank : process.nccl.rank;
  }
}

}  // namespace weft::tool::trace
