// The rules by which a process finds that it, or a neighbour, is what a stalled job waits for.
#include <algorithm>

#include "diagnosis/evidence.h"

namespace weft::diagnosis {
namespace {

using Kind = Finding::Kind;

std::optional<Kind> trouble_with(const Contact& contact, const Evidence& evidence) {
  const Observation& own = evidence.own;
  if (own.quiet < kSettled && own.longest_wait() < kSettled) return {};
  if (contact.state == Contact::State::ended) return Kind::ended;
  if (contact.state == Contact::State::stopped) return Kind::stopped;
  if (contact.state == Contact::State::closed) return Kind::closed;
  const auto asked = evidence.neighbours.find(contact.name.id);
  if (contact.silent || (asked != evidence.neighbours.end() && !asked->second.status))
    return Kind::unheard;
  if (contact.awaited < kSettled) return {};
  return contact.undelivered ? Kind::undelivered : Kind::waiting;
}

void find_in_contacts(const Evidence& evidence, std::vector<Finding>& findings) {
  for (const Contact& contact : evidence.own.contacts) {
    const std::optional<Kind> kind = trouble_with(contact, evidence);
    if (!kind) continue;
    Finding finding{.subject = contact.name, .witness = evidence.own.self, .kind = *kind};
    // A status has the rank even if NCCL had not told it yet when the two connected.
    const auto asked = evidence.neighbours.find(contact.name.id);
    if (const auto* status = asked == evidence.neighbours.end() ? nullptr : &asked->second.status;
        status != nullptr && status->has_value()) {
      finding.subject = (*status)->name;
      finding.answers_elsewhere = 1;
    }
    if (kind == Kind::undelivered) std::swap(finding.subject, finding.witness);
    findings.push_back(finding);
  }
}

// Finds the first of our recent collectives that some fellow has entered with other arguments.
void find_mismatch(const Evidence& evidence, const Position& ours, std::vector<Finding>& findings) {
  const std::vector<Fellow> fellows = evidence.fellows(ours);
  std::optional<Finding> first;
  for (const Fellow& fellow : fellows) {
    if (!fellow.history) continue;
    const std::uint64_t last = fellow.history->first + fellow.history->entries.size() - 1;
    const History own = evidence.history(ours.communicator, last);
    for (std::uint64_t number = own.first; const History::Entry* mine = own.find(number);
         ++number) {
      const History::Entry* theirs = fellow.history->find(number);
      if (!theirs || theirs->collective == mine->collective) continue;
      if (first && first->number <= number) break;
      first = {.subject = evidence.own.self,
               .witness = fellow.status.name,
               .communicator = ours.communicator,
               .number = number,
               .subject_call = mine->collective,
               .witness_call = theirs->collective,
               .kind = Kind::mismatch};
    }
  }
  if (!first) return;
  unsigned like_witness = 0, others = 0;
  for (const Fellow& fellow : fellows) {
    const History::Entry* theirs = fellow.history ? fellow.history->find(first->number) : nullptr;
    if (theirs) ++(theirs->collective == first->witness_call ? like_witness : others);
  }
  if (like_witness >= 2 && others == 0) first->kind = Kind::odd_collective;
  findings.push_back(*first);
}

// Gives the collective after our last, if the fellow entered it so long ago that it waits for us.
const History::Entry* awaited_by(const Fellow& fellow, const Position& ours, Time now) {
  if (fellow.position.entered <= ours.entered) return nullptr;
  // A fellow that is too far ahead to remember that collective has certainly waited.
  static const History::Entry forgotten{};
  const History::Entry* next = fellow.history ? fellow.history->find(ours.entered + 1) : nullptr;
  if (!next)
    return fellow.position.entered > ours.entered + History::kLength ? &forgotten : nullptr;
  return now - next->entered_at >= kSettled ? next : nullptr;
}

// True if our latest collective in this communicator may be waiting over NVLink, which Weft cannot
// see, for a rank of this host that waits for the network in that same collective.
bool may_wait_within_host(const Evidence& evidence, const Position& ours) {
  return std::ranges::any_of(evidence.fellows(ours), [&](const Fellow& fellow) {
    return fellow.on_this_host && fellow.status.waits != 0 &&
           fellow.position.entered == ours.entered &&
           fellow.status.positions().front().communicator == ours.communicator;
  });
}

// Gives the communicator in which we have entered a collective that this fellow, or with a null
// `whom` any fellow, has not.
std::optional<std::uint64_t> where_ahead(const Evidence& evidence, const Fellow* whom) {
  for (const Position& ours : evidence.own.positions) {
    for (const Fellow& fellow : evidence.fellows(ours)) {
      if (fellow.position.entered < ours.entered && (!whom || &whom->status == &fellow.status))
        return ours.communicator;
    }
  }
  return {};
}

// `free` says that this process waits for no other, as far as Weft can see.
void find_absence(const Evidence& evidence, const Position& ours, bool free, bool certainly_free,
                  std::vector<Finding>& findings) {
  const std::vector<Fellow> fellows = evidence.fellows(ours);
  std::optional<Finding> absence;
  std::size_t ahead = 0;
  for (const Fellow& fellow : fellows) {
    const History::Entry* next = awaited_by(fellow, ours, evidence.now);
    if (!next) continue;
    ++ahead;
    absence = {.subject = evidence.own.self,
               .witness = fellow.status.name,
               .communicator = ours.communicator,
               .number = ours.entered + 1,
               .witness_call = next->collective,
               .kind = Kind::crossed};
    if (const auto other = where_ahead(evidence, &fellow)) {
      absence->other_communicator = *other;
      return findings.push_back(*absence);
    }
  }
  if (!absence || !free) return;
  // If only one of several fellows is ahead, that one may have made a call too many.
  const bool outnumbered = ahead >= 2 || ahead == fellows.size();
  absence->kind = certainly_free && outnumbered ? Kind::absent : Kind::behind;
  findings.push_back(*absence);
}

}  // namespace

void find_stalls(const Evidence& evidence, std::vector<Finding>& findings) {
  find_in_contacts(evidence, findings);
  const Observation& own = evidence.own;
  if (own.quiet < kSettled) return;
  const bool free = own.longest_wait() == Duration{} && !where_ahead(evidence, nullptr);
  const auto is_running = [](const Contact& one) { return one.state == Contact::State::running; };
  const auto waits_within_host = [&](auto& ours) { return may_wait_within_host(evidence, ours); };
  const bool may_wait_for_local_send = own.last_call_was_send_or_receive && !own.alone;
  const bool certainly_free = free && !may_wait_for_local_send &&
                              std::ranges::all_of(own.contacts, is_running) &&
                              std::ranges::none_of(own.positions, waits_within_host);
  for (const Position& ours : own.positions) {
    find_mismatch(evidence, ours, findings);
    find_absence(evidence, ours, free, certainly_free, findings);
  }
  // A finding of `idle` would displace one of `behind`, and is no more certain than that.
  if (std::ranges::count(findings, Kind::behind, &Finding::kind) > 0) return;
  for (const auto& [id, neighbour] : evidence.neighbours) {
    const std::optional<Status>& status = neighbour.status;
    if (!free || !status || std::chrono::milliseconds(status->awaits_recipient_ms) < kSettled)
      continue;
    const Kind kind = own.alone && certainly_free ? Kind::idle : Kind::maybe_idle;
    return findings.push_back({.subject = own.self, .witness = status->name, .kind = kind});
  }
}

}  // namespace weft::diagnosis
