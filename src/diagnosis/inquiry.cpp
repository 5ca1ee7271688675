// The rounds of an inquiry.
#include "diagnosis/inquiry.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace weft::diagnosis {
namespace {

using namespace std::chrono_literals;

constexpr Duration kObservationPeriod = 1s;
constexpr Duration kFirstPause = 10s, kLongestPause = 160s;
// A process that moves messages this long after a round began has got over what that round found.
constexpr Duration kRecoveryTime = 5s;
// After this many floods in one round, a process waits between them, which bounds its messages.
constexpr unsigned kPromptFloods = 16;
constexpr Duration kFloodPause = 100ms;
constexpr unsigned kMostHistories = 8;
constexpr std::uint32_t kRoundsBetweenReminders = 4;

bool is_an_ending(Finding::Kind kind) {
  return kind == Finding::Kind::ended || kind == Finding::Kind::aborted;
}

}  // namespace

void Inquiry::observe(Time now) {
  own_ = surroundings_.observe();
  observed_at_ = now;
  if (own_.positions.size() > Status::kMostPositions) own_.positions.resize(Status::kMostPositions);
  if (now - own_.quiet > began_at_ + kRecoveryTime) {
    recovered_after_ = round_;
    kept_ = {};
  }
  reporter_.observe(own_, now);
}

bool Inquiry::is_round_due(Time now) const {
  if (requested_ > answered_) return true;
  if (own_.longest_wait() < kStall) return false;
  return round_ == 0 || reporter_.held_since() > began_at_ || now >= began_at_ + pause_;
}

void Inquiry::step(Time now) {
  if (now >= observed_at_ + kObservationPeriod) observe(now);
  if (!in_round() && is_round_due(now)) {
    begin(round_ + 1, requested_ > answered_, now);
    answering_ = requested_;
  }
  if (phase_ == Phase::asking && now >= began_at_ + kSecondStatus) {
    phase_ = Phase::listening;
    // A process that was itself held up must still leave its neighbours time to answer.
    draw_at_ = now + (kDrawing - kSecondStatus);
    if (measures_) links_ = surroundings_.stop_measuring();
    add(best_of(links_));
    observe(now);
    for (const auto& [id, neighbour] : neighbours_) {
      if (neighbour.status) send_status(id);
    }
  } else if (phase_ == Phase::listening && now >= draw_at_) {
    phase_ = Phase::flooding;
    draw_findings(now);
  } else if (phase_ == Phase::flooding && now >= draw_at_ + (kEnd - kDrawing)) {
    phase_ = Phase::concluded;
    changed_ = true;
  }
  flood(now);
  if (changed_ && !in_round()) conclude();
  if (const std::string line = reporter_.line_to_log(now); !line.empty()) surroundings_.warn(line);
}

void Inquiry::begin(std::uint32_t round, bool measures, Time now) {
  if (phase_ == Phase::flooding) conclude();
  if (phase_ == Phase::asking && measures_) surroundings_.stop_measuring();
  // A round that is overtaken passes its duty to measure on to the next.
  measures_ = measures || answering_ > answered_;
  observe(now);
  const bool same_stall = round_ != 0 && reporter_.held_since() <= began_at_;
  pause_ = same_stall ? std::min(2 * pause_, kLongestPause) : kFirstPause;
  round_ = round;
  phase_ = Phase::asking;
  began_at_ = now;
  links_.clear();
  best_link_ = {};
  findings_ = kept_;
  unsent_.clear();
  floods_ = 0;
  if (measures_) surroundings_.start_measuring();
  choose_neighbours();
}

void Inquiry::choose_neighbours() {
  // A process with many peers asks those that it has awaited longest, and then a random sample.
  const auto urgency = [&](const Contact* one) {
    constexpr std::uint64_t kOdd = 0x9e37'79b9'7f4a'7c15;
    const auto pair =
        static_cast<std::uint64_t>(one->name.id) ^ static_cast<std::uint64_t>(own_.self.id);
    return std::tuple(one->on_this_host, one->awaited, pair * kOdd);
  };
  std::vector<const Contact*> chosen;
  std::size_t most = kMostPeersAsked;
  for (const Contact& contact : own_.contacts) {
    if (contact.state != Contact::State::running) continue;
    chosen.push_back(&contact);
    most += contact.on_this_host;
  }
  std::ranges::sort(chosen, std::greater(), urgency);
  chosen.resize(std::min(chosen.size(), most));
  neighbours_.clear();
  std::set<ProcessId> unanswered;
  for (const Contact* contact : chosen) {
    const ProcessId id = contact->name.id;
    neighbours_[id];
    unanswered.insert(id);
    if (!unanswered_.contains(id) || round_ % kRoundsBetweenReminders == 0) send_status(id);
  }
  unanswered_ = std::move(unanswered);
}

void Inquiry::send_status(ProcessId to) {
  Status status{.name = own_.self,
                .waits = own_.longest_wait() > Duration{},
                .measures = measures_,
                .is_second = phase_ != Phase::asking,
                .position_count = static_cast<std::uint8_t>(own_.positions.size())};
  std::ranges::copy(own_.positions, status.all_positions.begin());
  for (const Contact& contact : own_.contacts) {
    if (contact.name.id == to)
      status.awaits_recipient_ms = std::min<std::int64_t>(contact.awaited / 1ms, UINT32_MAX);
  }
  neighbours_[to].was_told = true;
  send(to, status);
}

void Inquiry::on_message(ProcessId from, std::string_view bytes, Time now) {
  const std::optional<Message> message = Message::decode(bytes);
  if (!message) return;
  const auto* status = std::get_if<Status>(&message->body);
  const bool measures = status != nullptr && status->measures != 0;
  unanswered_.erase(from);
  if (message->round > round_) begin(message->round, measures, now);
  if (status && status->is_second == 0 && !in_round() && !neighbours_[from].status) {
    // The sender has missed earlier rounds, and has begun one that is over here.
    begin(round_ + 1, measures, now);
  }
  if (message->round < round_) {
    if (status && in_round() && !neighbours_[from].was_told) send_status(from);
  } else if (status) {
    on_status(from, *status, now);
  } else if (const auto* history = std::get_if<SentHistory>(&message->body)) {
    if (history->count > 0)
      neighbours_[from].histories[history->communicator] = history->as_of(now);
  } else if (const auto* link = std::get_if<BestLink>(&message->body)) {
    add(*link);
  } else {
    add(std::get<Finding>(message->body), from);
  }
}

void Inquiry::on_status(ProcessId from, const Status& status, Time now) {
  if (status.measures != 0 && phase_ == Phase::asking && !std::exchange(measures_, true))
    surroundings_.start_measuring();
  Neighbour& neighbour = neighbours_[from];
  if (neighbour.status && neighbour.status->is_second >= status.is_second) return;
  if (!neighbour.was_told) send_status(from);
  if (!neighbour.status) {
    for (const Finding& finding : findings_.all()) send(from, finding);
  }
  neighbour.status = status;
  if (status.is_second == 0) return;
  unsigned histories = 0;
  for (const Position& theirs : status.positions()) {
    // The history ends with the first collective that the neighbour has not entered.
    const History history = surroundings_.history(theirs.communicator, theirs.entered + 1);
    if (!history.entries.empty() && histories++ < kMostHistories)
      send(from, SentHistory::of(theirs.communicator, history, now));
  }
}

void Inquiry::draw_findings(Time now) {
  observe(now);
  const auto history = [this](std::uint64_t communicator, std::uint64_t last) {
    return surroundings_.history(communicator, last);
  };
  const Evidence evidence{now, own_, neighbours_, links_, best_link_, history};
  std::vector<Finding> drawn;
  find_stalls(evidence, drawn);
  if (measures_) find_slowness(evidence, drawn);
  // Once a failure is known, the ranks that end because of it are no further cause.
  const bool has_cause = !kept_.empty() && kept_.all().front().is_failure();
  for (Finding& finding : drawn) {
    if (is_an_ending(finding.kind)) finding.kept_since = round_;
    if (!has_cause || (!is_an_ending(finding.kind) && finding.kind != Finding::Kind::unheard))
      add(finding, {});
  }
}

void Inquiry::on_failure(const ProcessName& peer, std::optional<Finding::Kind> fate, Time now) {
  observe(now);
  if (verdict() && !verdict()->suspects.empty()) {
    // The witnesses of that verdict may be about to end, so later rounds could not repeat it.
    for (Finding finding : concluded_.all()) {
      finding.kept_since = round_;
      kept_.add(finding);
    }
  }
  if (!kept_.empty()) return reporter_.conclude(kept_, now);
  if (!fate) return;
  if (!in_round()) begin(round_ + 1, false, now);
  const Finding finding{.subject = peer, .witness = own_.self, .kept_since = round_, .kind = *fate};
  add(finding, {});
  // This process may end before its neighbours have answered, so they are told at once.
  for (const auto& [id, neighbour] : neighbours_) {
    if (!neighbour.status && neighbour.was_told) send(id, finding);
  }
}

void Inquiry::add(const Finding& finding, std::optional<ProcessId> from) {
  if (finding.kept_since != 0) {
    if (finding.kept_since <= recovered_after_) return;
    kept_.add(finding);
  }
  if (!findings_.add(finding)) return;
  unsent_.emplace_back(finding, from);
  changed_ = true;
}

// Only a rate that is clearly higher is passed on, so that each process passes on few.
void Inquiry::add(const BestLink& link) {
  if (link.rate / 5 <= best_link_.rate / 4) return;
  best_link_ = link;
  for (const auto& [id, neighbour] : neighbours_) {
    if (neighbour.status) send(id, link);
  }
}

void Inquiry::flood(Time now) {
  std::erase_if(unsent_, [&](const auto& one) { return !findings_.holds(one.first); });
  if (unsent_.empty() || (floods_ >= kPromptFloods && now < next_flood_)) return;
  ++floods_;
  next_flood_ = now + kFloodPause;
  for (const auto& [finding, from] : std::exchange(unsent_, {})) {
    for (const auto& [id, neighbour] : neighbours_) {
      if (neighbour.status && id != from) send(id, finding);
    }
  }
}

void Inquiry::conclude() {
  changed_ = false;
  concluded_ = findings_;
  if (measures_) answered_ = answering_;
  reporter_.conclude(concluded_, began_at_);
}

}  // namespace weft::diagnosis
