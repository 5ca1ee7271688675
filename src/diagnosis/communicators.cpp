// Records the collectives that the process enters, and reads them back.
#include "diagnosis/communicators.h"

#include <algorithm>
#include <map>
#include <utility>

namespace weft::diagnosis {

void Communicator::name(std::uint64_t id, int rank, int ranks) {
  const std::scoped_lock lock(mutex_);
  facts_ = {.id = id, .collectives = facts_.collectives, .rank = rank, .ranks = ranks};
  named_ = true;
}

void Communicator::append(const Call& call, Time now) {
  entries_[++facts_.collectives % kRemembered] = {call, now};
}

void Communicator::enter(const Call& call, Time now) {
  const std::scoped_lock lock(mutex_);
  append(call, now);
}

void Communicator::launch(const Call& call, std::uint64_t sequence, Time now) {
  const std::scoped_lock lock(mutex_);
  append(call, now);
  if (has_graphs_) return;
  const auto same_function = [&](const auto& one) { return one.first == call.function; };
  if (const auto known = std::ranges::find_if(sequences_, same_function); known == sequences_.end())
    sequences_.emplace_back(call.function, sequence);
  else
    has_graphs_ = std::exchange(known->second, sequence) == sequence;
  constexpr std::size_t kMostLaunchers = 16;
  may_have_graphs_ = std::ranges::count(launchers_, std::this_thread::get_id()) == 0;
  if (may_have_graphs_ && launchers_.size() < kMostLaunchers)
    launchers_.push_back(std::this_thread::get_id());
}

Communicators& Communicators::own() {
  static auto* const instance = new Communicators;
  return *instance;
}

Communicator& Communicators::open() {
  const std::scoped_lock lock(mutex_);
  return all_.emplace_back();
}

void Communicators::close(const Communicator& communicator) {
  const std::scoped_lock lock(mutex_);
  all_.remove_if([&](const Communicator& other) { return &other == &communicator; });
}

std::vector<stats::Communicator> Communicators::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<stats::Communicator> named;
  for (const Communicator& one : all_) {
    const std::scoped_lock its(one.mutex_);
    if (one.named_) named.push_back(one.facts_);
  }
  return named;
}

std::vector<Position> Communicators::positions() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::uint64_t, Position> least;
  std::map<std::uint64_t, Time> used_at;
  for (const Communicator& one : all_) {
    const std::scoped_lock its(one.mutex_);
    const stats::Communicator& facts = one.facts_;
    if (!one.named_ || facts.ranks == 1) continue;
    const Position position{facts.id, facts.collectives, facts.rank,
                            !distrusted_ && !one.has_graphs_ && !one.may_have_graphs_};
    Position& chosen = least.try_emplace(facts.id, position).first->second;
    if (position.entered < chosen.entered) chosen = position;
    used_at[facts.id] = one.entries_[facts.collectives % Communicator::kRemembered].at;
  }
  std::vector<Position> positions;
  positions.reserve(least.size());
  for (const auto& [id, position] : least) positions.push_back(position);
  std::ranges::sort(positions, std::greater(),
                    [&](const Position& one) { return used_at[one.communicator]; });
  return positions;
}

History Communicators::history(std::uint64_t communicator, std::uint64_t last) const {
  const std::scoped_lock lock(mutex_);
  for (const Communicator& one : all_) {
    const std::scoped_lock its(one.mutex_);
    if (!one.named_ || one.facts_.id != communicator) continue;
    const std::uint64_t entered = one.facts_.collectives;
    const auto first_of = [](std::uint64_t end, std::uint64_t most) {
      return end - std::min(end, most) + 1;
    };
    last = std::min(last, entered);
    History history{.first = std::max(first_of(last, History::kLength),
                                      first_of(entered, Communicator::kRemembered))};
    for (std::uint64_t number = history.first; number <= last; ++number) {
      const auto& [call, at] = one.entries_[number % Communicator::kRemembered];
      const auto text = [](const char* name) { return FixedText<14>(name ? name : ""); };
      history.entries.push_back(
          {{text(call.function), text(call.type), call.root, call.count}, at});
    }
    return history;
  }
  return {};
}

}  // namespace weft::diagnosis
