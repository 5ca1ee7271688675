// Weighs findings of one kind against each other, and words the verdict on them.
#include "diagnosis/verdict.h"

#include <algorithm>
#include <set>

#include "common/format.h"
#include "diagnosis/wording.h"

namespace weft::diagnosis {
namespace {

using Found = std::span<const Finding>;
using End = ProcessName Finding::*;

constexpr const char* kSeeItsLog =
    "look in that rank's log for the first error, and in its host's dmesg for a killed process";
constexpr const char* kSeeItsStack =
    "none if it is just late; otherwise take its stack, as with `py-spy dump` or `gdb -p`";
constexpr const char* kSeeItsHost =
    "run `weft why` on that host, and look in its dmesg for a failed NIC";
constexpr const char* kCheckPath =
    "check both hosts' NICs in dmesg, and the firewall, security group and MTU between them";
constexpr const char* kMatchCalls =
    "make every rank call the same collectives in the same order, with the same arguments";
constexpr const char* kRunDoctor = "run `weft doctor` on those nodes, and replace the slow one";

// The distinct processes at one end of the findings, in the order of their ranks.
std::vector<ProcessName> processes_at(End end, Found found) {
  std::vector<ProcessName> names;
  for (const Finding& finding : found) {
    if (std::ranges::count(names, (finding.*end).id, &ProcessName::id) == 0)
      names.push_back(finding.*end);
  }
  std::ranges::stable_sort(names, {}, &ProcessName::rank);
  return names;
}

std::size_t hosts_at(End end, Found found) {
  std::set<std::string> hosts;
  for (const Finding& finding : found) hosts.insert((finding.*end).host.text());
  return hosts.size();
}

// "rank 5 on node6 has", or "rank 5 on node6 and rank 7 on node8 have".
std::string subjects_that(const char* singular, const char* plural, Found found) {
  std::vector<std::string> titles;
  for (const ProcessName& name : processes_at(&Finding::subject, found))
    titles.push_back(name.title());
  if (titles.size() == 1) return formatted("{} {}", titles.front(), singular);
  if (titles.size() == Findings::kMost) titles.emplace_back("perhaps others");
  return formatted("{} and {} {}", joined(std::span(titles).first(titles.size() - 1), ", "),
                   titles.back(), plural);
}

Verdict judge_silence(Found found) {
  for (const Finding& one : found) {
    const auto is_witness = [&](const Finding& other) {
      return other.witness.id == one.subject.id;
    };
    if (one.answers_elsewhere == 0 && std::ranges::none_of(found, is_witness)) continue;
    return {"dead_path",
            true,
            formatted("the path between {} and {} is dead, although both are running",
                      one.witness.title(), one.subject.title()),
            kCheckPath,
            {one.witness, one.subject}};
  }
  const std::vector<ProcessName> subjects = processes_at(&Finding::subject, found);
  const bool one_subject_host = hosts_at(&Finding::subject, found) == 1;
  const bool one_witness_host = hosts_at(&Finding::witness, found) == 1;
  if (one_witness_host && !one_subject_host) {
    return {"silent_rank", false,
            formatted("{} is cut off, since it reaches none of the hosts that it asks",
                      found.front().witness.title()),
            kSeeItsHost, processes_at(&Finding::witness, found)};
  }
  // Witnesses on two hosts that can reach each other are not themselves cut off.
  const bool certain = one_subject_host && !one_witness_host;
  return {"silent_rank", certain,
          formatted("{} stopped, or cut off from the network", subjects_that("is", "are", found)),
          kSeeItsHost, subjects};
}

Verdict judge_odd_collectives(Found found) {
  const Finding& first = *std::ranges::min_element(found, {}, &Finding::number);
  // Between two ranks that are wrong alike, a rank that is right is the odd one out too.
  const bool agreed = std::ranges::all_of(found, [&](const Finding& other) {
    return other.number != first.number || other.witness_call == first.witness_call;
  });
  return {"mismatch",
          agreed,
          formatted("{} has entered {} as {}, where the ranks around it have entered {}",
                    first.subject.title(), describe(first.subject_call), name_collective(first),
                    describe(first.witness_call)),
          kMatchCalls,
          {first.subject}};
}

Verdict judge_slow_links(Found found) {
  for (const ProcessName& end : {found.front().subject, found.front().witness}) {
    std::set<std::string> other_hosts, nics;
    std::set<unsigned> rails;
    std::vector<Finding> at_end;  // Each has the process on this host as its subject.
    for (Finding one : found) {
      const bool sends = one.subject.host == end.host;
      if (!sends && one.witness.host != end.host) continue;
      if (sends) nics.insert(one.nic.text());
      if (!sends) std::swap(one.subject, one.witness);
      other_hosts.insert(one.witness.host.text());
      rails.insert(one.rail);
      at_end.push_back(one);
    }
    // Only links to two other hosts show which end is the slow one.
    if (other_hosts.size() < 2) continue;
    const std::vector<ProcessName> users = processes_at(&Finding::subject, at_end);
    const bool certain = at_end.size() == found.size();
    const std::string who = subjects_that("uses", "use", at_end);
    if (rails.size() > 1 || nics.size() > 1) {
      return {
          "slow_node", certain,
          formatted("the network of {} is slow on several rails, which {}", end.host.text(), who),
          kRunDoctor, users};
    }
    const std::string nic = nics.empty() ? "" : formatted(" ({})", *nics.begin());
    return {"slow_nic", certain,
            formatted("the NIC of rail {}{} is slow, which {}", *rails.begin(), nic, who),
            kRunDoctor, users};
  }
  const Finding& one = found.front();
  return {
      "slow_path",
      false,
      formatted("the NIC of rail {} ({}) is slow, which {} uses, or else the path from it to {}",
                one.rail, one.nic.text(), one.subject.title(), one.witness.title()),
      kRunDoctor,
      {one.subject, one.witness}};
}

// A rank that merely enqueues less far ahead of its GPU than the others looks the same, so this
// verdict is never certain.
Verdict judge_lateness(Found found) {
  const Finding& latest = *std::ranges::max_element(found, {}, &Finding::measured);
  return {"straggler",
          false,
          formatted("{} holds the job up, by entering each collective about {} ms after the others",
                    latest.subject.title(), latest.measured / 1000),
          "look at that rank's GPU clocks, CPU load and input pipeline",
          {latest.subject}};
}

Verdict judge_kind(Found found) {
  using enum Finding::Kind;
  const Finding& first = found.front();
  const std::string subject = first.subject.title(), witness = first.witness.title();
  const std::vector<ProcessName> subjects = processes_at(&Finding::subject, found);
  const std::string have = subjects_that("has", "have", found);
  switch (first.kind) {
    case ended:
      return {"ended_rank", true, have + " ended", kSeeItsLog, subjects};
    case aborted:
    case closed:
      return {"aborted_rank", first.kind == aborted,
              have + " aborted or closed a communicator that others still use", kSeeItsLog,
              subjects};
    case stopped:
      return {"stopped_rank", true,
              subjects_that("is", "are", found) + " stopped, by a signal or a debugger",
              "send SIGCONT with `kill -CONT`, or detach the debugger", subjects};
    case unheard:
      return judge_silence(found);
    case odd_collective:
      return judge_odd_collectives(found);
    case mismatch:
      return {"mismatch",
              false,
              formatted("{} or {} has a wrong call as {}: one has entered {}, and the other {}",
                        subject, witness, name_collective(first), describe(first.subject_call),
                        describe(first.witness_call)),
              kMatchCalls,
              {first.subject, first.witness}};
    case crossed:
      return {"cycle",
              false,
              formatted("{} and {} wait for each other, since they use communicators {:#x} and "
                        "{:#x} in opposite orders",
                        subject, witness, first.other_communicator, first.communicator),
              kMatchCalls,
              {first.subject, first.witness}};
    case absent:
    case behind: {
      std::vector<Finding> alike(found.begin(), found.end());
      std::erase_if(alike, [&](const Finding& other) {
        return other.communicator != first.communicator || other.number != first.number;
      });
      return {"absent_rank", first.kind == absent,
              formatted("{} not entered {}", subjects_that("has", "have", alike),
                        name_collective(first)),
              kSeeItsStack, processes_at(&Finding::subject, alike)};
    }
    case idle:
    case maybe_idle:
      return {
          "idle_rank", first.kind == idle,
          formatted("{} not posted the sends or receives that others wait for{}", have,
                    first.kind == idle ? "" : ", unless another rank of that host is the cause"),
          kSeeItsStack, subjects};
    case slow_link:
      return judge_slow_links(found);
    case undelivered:
      return {
          "dead_path",
          false,
          formatted("the path from {} to {} passes small packets, but no data", subject, witness),
          kCheckPath,
          {first.subject, first.witness}};
    case late:
      return judge_lateness(found);
    case waiting:
      break;
  }
  return {"unknown",
          false,
          "the evidence runs out: each rank that others wait for is itself waiting, or is busy",
          "none if a rank is just late; otherwise look for a GPU that hangs, and for sends and "
          "receives that do not match",
          {}};
}

}  // namespace

std::optional<Verdict> judge(const Findings& findings) {
  if (findings.empty()) return {};
  Verdict verdict = judge_kind(findings.all());
  verdict.is_failure = findings.all().front().is_failure();
  for (const Finding& finding : findings.all()) verdict.evidence.push_back(describe(finding));
  return verdict;
}

}  // namespace weft::diagnosis
