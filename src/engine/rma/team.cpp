// A team's exchange and revocation of windows, and the signals and gets that it applies to them.
#include "engine/rma/team.h"

#include <algorithm>
#include <utility>

#include "engine/rma/rma_errors.h"

namespace weft::rma {

using Action = wire::Effect::Action;
using State = Window::Part::State;

Team::Team(std::vector<Origin*> origins, std::vector<Target*> targets, unsigned depth,
           std::uint32_t max_size)
    : origins_(std::move(origins)), targets_(std::move(targets)), depth_(depth), tickets_(ranks()) {
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    target(rank).join(*this, depth);
    origin(rank).team = this;
    origin(rank).rank = rank;
    origin(rank).max_size = max_size;
    if (const auto& info = origin(rank).early_window_info) on_window_info(origin(rank), *info);
  }
}

Team::~Team() {
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    target(rank).leave();
    origin(rank).team = nullptr;
    if (origin(rank).busy_with(nullptr)) origin(rank).fail(errors::closed_early());
  }
}

Window* Team::find(std::uint32_t id) {
  const auto found = windows_.find(id);
  return found == windows_.end() ? nullptr : &found->second;
}

// Finds a window, or makes a record for the next one that we will register. Another rank can be one
// window ahead of us, but no more, because it needs our part to go further.
Window* Team::find_or_expect(std::uint32_t id) {
  if (id != made_ || windows_.contains(id)) return find(id);
  return &windows_.emplace(id, Window{*this, id, std::vector<Window::Part>(ranks())}).first->second;
}

Window& Team::share_window(const engine::Memory* memory, SignalWords* words) {
  Window& window = *find_or_expect(made_);
  ++made_;
  window.memory = memory;
  window.words = words;
  if (memory && memory->on_gpu) on_gpu_.push_back(words);
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    tickets_[rank] = target(rank).share_window(window);
    origin(rank).awaits_window_info = window.parts[rank].state == State::awaited;
  }
  return window;
}

bool Team::exchanged(const Window& window) {
  bool all = true;
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    Origin& to_rank = origin(rank);
    if (window.parts[rank].state == State::awaited) {
      if (to_rank.expired()) to_rank.fail(*to_rank.ending());
      all = false;
    }
    all = all && (to_rank.ending() || target(rank).peer.control.settled(tickets_[rank]));
  }
  return all;
}

bool Team::on_window_info(Origin& origin, const wire::WindowInfo& info) {
  Window* window = find_or_expect(info.window);
  if (!window || info.depth < 1 || info.depth > kMaxDepth) return false;
  Window::Part& part = window->parts[origin.rank];
  if (part.state != State::awaited) return false;
  part = {.state = info.refused != 0 ? State::refused : State::open,
          .start = info.start,
          .size = info.size,
          .signal_bytes = info.signal_bytes,
          .keys = info.keys};
  for (unsigned rail = 0; rail < origin.peer.rails.count(); ++rail) {
    if (info.keys[rail] != kNoKey) part.rails |= rail_bit(rail);
  }
  origin.depth = info.depth;
  if (info.window + 1 == made_) origin.awaits_window_info = false;
  return true;
}

void Team::revoke(const Window& window) {
  if (!window.memory) return;
  for (Target* target : targets_) target->revoke(window);
}

bool Team::on_revoke(Origin& origin, const wire::Revoke& revoke) {
  Window* window = find_or_expect(revoke.window);
  if (!window) return false;
  Window::Part& part = window->parts[origin.rank];
  part.state = State::revoked;
  if (revoke.window + 1 == made_) origin.awaits_window_info = false;
  origin.peer.control.push(wire::encode(wire::RevokeAck{.connection = origin.peer_id,
                                                        .nonce = origin.short_nonce(),
                                                        .window = revoke.window,
                                                        .operations = part.last_use}));
  erase_if_unused(*window);
  return true;
}

bool Team::in_use(const Window& window) const {
  return std::ranges::any_of(targets_, &Target::awaits_revocation) ||
         std::ranges::any_of(origins_, [&](const Origin* origin) {
           return !origin->failure() && origin->busy_with(&window);
         });
}

void Team::forget(Window& window) {
  write_signals();
  if (window.memory) {
    for (Target* target : targets_) target->forget_revoked();
  }
  std::erase(on_gpu_, window.words);
  window.memory = nullptr;
  window.words = nullptr;
  window.withdrawn = true;
  erase_if_unused(window);
}

// Destroys a window's record once no rank has its part registered and no operation involves it.
void Team::erase_if_unused(const Window& window) {
  const auto lives = [](const Window::Part& part) {
    return part.state == State::open || part.state == State::awaited;
  };
  const auto needs_it = [&](const Origin* origin) { return origin->busy_with(&window); };
  if (window.withdrawn && std::ranges::none_of(window.parts, lives) &&
      std::ranges::none_of(origins_, needs_it))
    windows_.erase(std::uint32_t{window.id});
}

bool Team::apply(unsigned rank, const wire::Effect& effect) {
  if (!effect.signals()) {
    if (effect.action == Action::get) return answer(rank, effect);
    return effect.action == Action::none ||
           (effect.action == Action::answer && origin(rank).on_answer());
  }
  if (!sum_.window || sum_.window->id != effect.window || sum_.offset != effect.offset) {
    Window* window = find(effect.window);
    if (!window || !window->words || !is_word(effect.offset, window->words->size())) return false;
    write_signals();
    if (!window->words->reach(effect.offset)) {
      // The origin fails too, because callers learn of failures through it. Otherwise they would
      // see only the peer's reaction, and not this cause.
      origin(rank).fail(errors::signal_out_of_reach(effect.offset));
      target(rank).fail(errors::signal_out_of_reach(effect.offset));
      return false;
    }
    sum_ = {window, effect.offset, 0};
  }
  sum_.value += effect.value;
  return true;
}

void Team::write_signals() {
  Window* window = std::exchange(sum_.window, nullptr);
  if (!window) return;
  // A signal in host memory may announce data in GPU memory, which must be visible first.
  if (!window->memory->on_gpu) flush_gpu();
  window->words->add(sum_.offset, sum_.value);
}

void Team::flush_gpu() const {
  if (!on_gpu_.empty()) on_gpu_.front()->flush();
}

// Queues the put that answers a rank's get. False if the get is not valid.
bool Team::answer(unsigned rank, const wire::Effect& get) {
  Window* source = find(get.window);
  if (!source || !source->memory || get.value == 0) return false;
  RmaOp* put = origin(rank).put({source, get.offset}, {find(get.reply_window), get.reply_offset},
                                get.value, nullptr, {.action = Action::answer});
  if (put) origin(rank).release_op(*put);
  return true;
}

bool Team::leave() {
  bool all = true;
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    Origin& to_rank = origin(rank);
    if (to_rank.ending()) continue;
    if (!to_rank.failure() &&
        (to_rank.busy_with(nullptr) || to_rank.waits_for() != engine::Wait::nothing)) {
      all = false;
      continue;
    }
    to_rank.fail(errors::exiting(), wire::Close::Reason::finished);
    target(rank).fail(errors::exiting(), wire::Close::Reason::finished);
    all = all && to_rank.peer.control.all_settled();
  }
  return all;
}

void Team::review() {
  for (unsigned rank = 0; rank < ranks(); ++rank) {
    Origin& to_rank = origin(rank);
    target(rank).review();
    if (target(rank).failure()) to_rank.fail(*target(rank).failure());
    if (to_rank.ending()) to_rank.on_peer_ending();
    if (to_rank.failure() && !failed_) failed_ = &to_rank;
  }
}

}  // namespace weft::rma
