// Visits the workers for an inquiry, and never waits long for their locks.
#include "plugin/watched_workers.h"

#include <algorithm>

#include "common/spin_wait.h"
#include "diagnosis/messages.h"
#include "plugin/worker.h"

namespace weft::plugin {
namespace {

using namespace std::chrono_literals;
using diagnosis::Contact;

static_assert(diagnosis::Message::kLargest <= wire::Note::kLargest);

// Calls `visit` with the worker's engine, unless its lock stays busy. A lock is held for good once
// the process is exiting, and for seconds if a NIC is sick.
void try_visit(Worker& worker, auto visit) {
  spin_until(std::chrono::steady_clock::now() + 5ms, [&] {
    const Worker::Access engine = worker.try_lock();
    if (engine) visit(engine);
    return static_cast<bool>(engine);
  });
}

}  // namespace

void WatchedWorkers::watch(Worker& worker, std::vector<std::string> nics) {
  watched_.push_back({&worker, std::move(nics)});
}

void WatchedWorkers::forget(const Worker& worker) {
  std::erase_if(watched_, [&](const Watched& one) { return one.worker == &worker; });
  std::erase_if(routes_, [&](const auto& route) { return route.second.first == &worker; });
}

std::vector<Contact> WatchedWorkers::contacts(ProcessId self, bool& moved) {
  std::map<ProcessId, Contact> merged;
  routes_.clear();
  for (Watched& one : watched_) {
    try_visit(*one.worker, [&](const Worker::Access& engine) {
      moved |= std::exchange(one.advances, engine->advances()) != engine->advances();
      one.peers = view_peers(engine->peers(), false);
    });
    for (const engine::PeerView& peer : one.peers) {
      const ProcessId id = peer.process.id;
      if (id == self) continue;
      Contact& contact =
          merged.try_emplace(id, Contact{peer.process, false, Contact::State::closed})
              .first->second;
      if (peer.gone || (routes_.contains(id) && peer.stalled <= contact.awaited)) continue;
      routes_[id] = {one.worker, peer.worker};
      contact = {.name = peer.process,
                 .awaited = peer.stalled,
                 .undelivered = peer.stalled > 0s && peer.stalled_on_delivery,
                 .silent = peer.silent};
    }
  }
  std::vector<Contact> contacts;
  contacts.reserve(merged.size());
  for (const auto& [id, contact] : merged) contacts.push_back(contact);
  return contacts;
}

void WatchedWorkers::send(ProcessId to, std::string_view message) {
  constexpr std::size_t kMostUnsent = 1 << 16;
  const auto route = routes_.find(to);
  if (route == routes_.end()) return;
  const auto& [worker, peer] = route->second;
  Watched& one = *std::ranges::find(watched_, worker, &Watched::worker);
  if (one.unsent.size() < kMostUnsent) one.unsent.emplace_back(peer, message);
}

void WatchedWorkers::flush() {
  for (Watched& one : watched_) {
    if (one.unsent.empty()) continue;
    try_visit(*one.worker, [&](const Worker::Access& engine) {
      for (const auto& [peer, message] : std::exchange(one.unsent, {}))
        send_note(engine->peers(), peer, std::as_bytes(std::span(message)));
      engine->progress();
    });
  }
}

void WatchedWorkers::start_measuring(Time now) {
  measuring_ = true;
  measuring_since_ = sampled_at_ = now;
  for (Watched& one : watched_) {
    one.sent_before.clear();
    one.busy.clear();
    try_visit(*one.worker, [&](const Worker::Access& engine) {
      for (const engine::PeerView& peer : view_peers(engine->peers(), true))
        one.sent_before.emplace(peer.worker, peer);
    });
  }
}

void WatchedWorkers::sample(Time now) {
  if (!measuring_ || now < sampled_at_ + 5ms) return;
  const Duration elapsed = now - std::exchange(sampled_at_, now);
  for (Watched& one : watched_) {
    try_visit(*one.worker, [&](const Worker::Access& engine) {
      for (const auto& [peer, rails] : busy_rails(engine->peers())) {
        for (unsigned rail = 0; rails >> rail != 0; ++rail) {
          if (has_rail(rails, rail)) one.busy[{peer, rail}] += elapsed;
        }
      }
    });
  }
}

std::vector<diagnosis::Link> WatchedWorkers::stop_measuring(Time now) {
  measuring_ = false;
  std::vector<diagnosis::Link> links;
  for (Watched& one : watched_) {
    std::vector<engine::PeerView> peers;
    try_visit(*one.worker,
              [&](const Worker::Access& engine) { peers = view_peers(engine->peers(), true); });
    for (const engine::PeerView& peer : peers) {
      const auto before = one.sent_before.find(peer.worker);
      for (unsigned rail = 0; before != one.sent_before.end() && rail < one.nics.size(); ++rail) {
        // The counts fall when a connection closes.
        const auto growth = [&](auto counts) {
          return (peer.*counts)[rail] -
                 std::min((peer.*counts)[rail], (before->second.*counts)[rail]);
        };
        const diagnosis::Link link{.peer = peer.process,
                                   .nic = {one.nics[rail]},
                                   .rail = static_cast<std::uint8_t>(rail),
                                   .marked_slow = has_rail(peer.slow, rail),
                                   .bytes = growth(&engine::PeerView::sent_bytes),
                                   .transfers = growth(&engine::PeerView::sent_transfers),
                                   .watched = now - measuring_since_,
                                   .busy = one.busy[{peer.worker, rail}]};
        if (link.bytes > 0 || link.busy > 0s) links.push_back(link);
      }
    }
    one.sent_before.clear();
    one.busy.clear();
  }
  return links;
}

}  // namespace weft::plugin
