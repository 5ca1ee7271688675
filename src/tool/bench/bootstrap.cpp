// Relays the ranks' side-channel messages through rank 0.
#include "tool/bench/bootstrap.h"

#include <charconv>
#include <string_view>

#include "common/format.h"

namespace weft::bench {
namespace {

// Joins `parts` into one message, in which each part follows its decimal length and a colon.
std::string pack(const std::vector<std::string>& parts) {
  std::string packed;
  for (const std::string& part : parts) packed += std::to_string(part.size()) + ':' + part;
  return packed;
}

// Splits a message that pack() made. If the message is damaged, only the parts before the damage
// are returned.
std::vector<std::string> unpack(std::string_view packed) {
  std::vector<std::string> parts;
  for (;;) {
    std::size_t length = 0;
    const auto [colon, error] = std::from_chars(packed.begin(), packed.end(), length);
    if (error != std::errc{} || length >= static_cast<std::size_t>(packed.end() - colon)) {
      return parts;
    }
    packed.remove_prefix(colon - packed.begin() + 1);
    parts.emplace_back(packed.substr(0, length));
    packed.remove_prefix(length);
  }
}

std::runtime_error departure_of(int peer) {
  return std::runtime_error(formatted("rank {} left the run", peer));
}

}  // namespace

Bootstrap::Bootstrap(int rank, int size, std::vector<Socket> sockets, Watchdog& watchdog)
    : rank_(rank), size_(size), sockets_(std::move(sockets)), watchdog_(watchdog) {
  std::vector<Watchdog::RankSocket> watched;
  for (int peer = 0; peer < std::ssize(sockets_); ++peer) {
    if (peer != rank_) watched.push_back({sockets_[peer].descriptor(), peer});
  }
  watchdog_.watch(std::move(watched));
}

Bootstrap::~Bootstrap() { watchdog_.watch({}); }

std::vector<std::string> Bootstrap::exchange(std::vector<std::string> to_each,
                                             const WhileWaiting& while_waiting) {
  if (rank_ != 0) {
    send_to(0, to_each);
    return receive_from(0, while_waiting);
  }
  std::vector<std::vector<std::string>> by_sender;
  by_sender.push_back(std::move(to_each));
  for (int peer = 1; peer < size_; ++peer) by_sender.push_back(receive_from(peer, while_waiting));
  const auto parts_for = [&](int receiver) {
    std::vector<std::string> parts;
    parts.reserve(size_);
    for (std::vector<std::string>& sent : by_sender) parts.push_back(std::move(sent[receiver]));
    return parts;
  };
  for (int peer = 1; peer < size_; ++peer) send_to(peer, parts_for(peer));
  return parts_for(0);
}

void Bootstrap::barrier(const WhileWaiting& while_waiting) {
  exchange(std::vector<std::string>(size_), while_waiting);
}

void Bootstrap::final_barrier() {
  watchdog_.watch({});
  barrier();
}

void Bootstrap::send_to(int peer, const std::vector<std::string>& parts) {
  if (!sockets_[peer].send(pack(parts))) throw departure_of(peer);
}

std::vector<std::string> Bootstrap::receive_from(int peer, const WhileWaiting& while_waiting) {
  watchdog_.expect(rank_ == 0 ? formatted("rank {} to reach a barrier", peer)
                              : "the other ranks to reach a barrier");
  const std::optional<std::string> packed = sockets_[peer].receive(while_waiting);
  if (!packed) throw departure_of(peer);
  std::vector<std::string> parts = unpack(*packed);
  if (std::ssize(parts) != size_) {
    throw std::runtime_error(formatted("what answers as rank {} is not weft bench", peer));
  }
  return parts;
}

}  // namespace weft::bench
