// The ranks' side channel for handles, barriers and results. Like NCCL's bootstrap, it runs over
// sockets and never uses the plugin.
#pragma once

#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

#include "tool/bench/socket.h"
#include "tool/bench/watchdog.h"

namespace weft::bench {

// One rank's end of the side channel. Each exchange, barrier or gather waits for all the ranks, so
// every rank must make the same calls in the same order.
class Bootstrap {
 public:
  // sockets[r] is the socket to rank r. Rank 0 has a socket to every other rank, and the other
  // ranks have only sockets[0].
  Bootstrap(int rank, int size, std::vector<Socket> sockets, Watchdog& watchdog);
  ~Bootstrap();

  int rank() const { return rank_; }
  int size() const { return size_; }

  // Delivers to_each[r] to rank r, and returns what each rank addressed to this one.
  std::vector<std::string> exchange(std::vector<std::string> to_each,
                                    const WhileWaiting& while_waiting = {});
  void barrier(const WhileWaiting& while_waiting = {});
  // Waits for all ranks one last time. It first stops the watchdog from treating a rank's exit as a
  // failure, because the first rank to leave this barrier may exit while the others are still in
  // it.
  void final_barrier();

  // Returns every rank's value of `mine`, indexed by rank, on every rank.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  std::vector<T> gather(const T& mine) {
    const std::string bytes(reinterpret_cast<const char*>(&mine), sizeof mine);
    std::vector<T> all;
    for (const std::string& theirs : exchange(std::vector(size_, bytes))) {
      if (theirs.size() != sizeof(T)) throw std::runtime_error("the ranks are out of step");
      std::memcpy(&all.emplace_back(), theirs.data(), sizeof(T));
    }
    return all;
  }

 private:
  void send_to(int peer, const std::vector<std::string>& parts);
  std::vector<std::string> receive_from(int peer, const WhileWaiting& while_waiting);

  int rank_;
  int size_;
  std::vector<Socket> sockets_;
  Watchdog& watchdog_;
};

}  // namespace weft::bench
