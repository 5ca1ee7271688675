// Has every rank but rank 0 connect and say which rank and run it is, and has rank 0 admit those of
// its own run.
#include "tool/bench/rendezvous.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <deque>
#include <iomanip>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>
#include <tuple>

#include "common/format.h"
#include "common/text.h"
#include "tool/bench/root_listener.h"
#include "tool/bench/socket_address.h"

namespace weft::bench {
namespace {

// The first word that a joining rank sends, by which rank 0 tells it from other programs.
constexpr std::string_view kJoinMagic = "weft-join-2";
// Rank 0 answers a join request with kAdmitted, or with kRefused followed by the reason.
constexpr std::string_view kAdmitted = "weft-admitted", kRefused = "weft-refused ";
constexpr std::size_t kLongestJoinRequest = 4096;
// The most connections that rank 0 keeps open while it waits for their join requests. Beyond this
// it closes the oldest, and a rank whose connection is closed in that way connects again.
constexpr std::size_t kMostCallers = 128;

struct JoinRequest {
  int rank = 0;
  std::string run;  // The rank's Placement::run.
  std::string job;  // The rank's workload and number of ranks.

  std::string text() const {
    std::ostringstream words;
    words << kJoinMagic << ' ' << rank << ' ' << std::quoted(run) << ' ' << std::quoted(job);
    return words.str();
  }

  // Returns nothing if `text` comes from some other program.
  static std::optional<JoinRequest> parse(const std::string& text) {
    std::istringstream words(text);
    std::string magic;
    JoinRequest request;
    words >> magic >> request.rank >> std::quoted(request.run) >> std::quoted(request.job);
    return words && magic == kJoinMagic ? std::optional(request) : std::nullopt;
  }
};

std::string describe_run(const std::string& run) {
  return run.empty() ? "a run with no ID" : formatted("run '{}'", printable(run));
}

// Rank 0's side of the rendezvous. It waits on all its connections at once, so that one that stays
// silent delays no other.
class Admission {
 public:
  Admission(const Placement& placement, JoinRequest own)
      : placement_(placement), own_(std::move(own)), listener_(placement), ranks_(placement.size) {}

  std::vector<Socket> admit_all(Watchdog& watchdog) {
    for (int missing = 1; missing < placement_.size; ++missing) {
      std::string expected;
      while (!ranks_[missing].is_open()) {
        const std::string now = describe_wait(missing);
        if (now != expected) watchdog.expect(expected = now);
        if (serve()) watchdog.advanced();
      }
    }
    return std::move(ranks_);
  }

 private:
  // A connection whose join request has not arrived in full.
  struct Caller {
    Socket socket;
    std::string received;
  };

  std::string describe_wait(int rank) const {
    const std::string addresses = listener_.addresses();
    return formatted("rank {} to join at {}{}", rank, placement_.root.text(),
                     addresses == placement_.root.host ? "" : formatted(" ({})", addresses));
  }

  // Waits briefly for connections and join requests, and handles those that have come. Returns true
  // if it admitted a rank.
  bool serve() {
    constexpr int kLongestWaitMilliseconds = 100;
    listener_.widen_if_due();
    std::vector<pollfd> awaited;
    awaited.reserve(listener_.sockets().size() + callers_.size());
    for (const Socket& socket : listener_.sockets())
      awaited.push_back({.fd = socket.descriptor(), .events = POLLIN});
    for (const Caller& caller : callers_)
      awaited.push_back({.fd = caller.socket.descriptor(), .events = POLLIN});
    poll(awaited.data(), awaited.size(), kLongestWaitMilliseconds);

    for (const Socket& socket : listener_.sockets()) accept_caller(socket);
    bool admitted = false;
    for (Caller& caller : callers_) {
      const Socket::Partial part =
          caller.socket.receive_available(caller.received, kLongestJoinRequest);
      if (part == Socket::Partial::incomplete) continue;
      Socket socket = std::move(caller.socket);
      const auto request =
          part == Socket::Partial::complete ? JoinRequest::parse(caller.received) : std::nullopt;
      if (request) admitted |= answer(*request, std::move(socket));
    }
    std::erase_if(callers_, [](const Caller& caller) { return !caller.socket.is_open(); });
    return admitted;
  }

  void accept_caller(const Socket& listening) {
    Socket socket(accept4(listening.descriptor(), nullptr, nullptr, SOCK_CLOEXEC));
    const bool out_of_descriptors = !socket.is_open() && (errno == EMFILE || errno == ENFILE);
    if (out_of_descriptors && callers_.empty()) {
      throw std::runtime_error(
          "cannot accept a rank: too many open files; raise rank 0's limit with `ulimit -n`");
    }
    if (socket.is_open()) callers_.push_back({std::move(socket)});
    if (out_of_descriptors || callers_.size() > kMostCallers) callers_.pop_front();
  }

  // Admits or refuses a rank, and returns true if it was admitted. A rank of another run leaves
  // this run waiting for its own. Throws if the request shows that this run itself cannot go on.
  bool answer(const JoinRequest& request, Socket socket) {
    const auto refuse = [&](const std::string& reason, bool ends_run) {
      std::ignore = socket.send(std::string(kRefused) + reason);
      if (ends_run) throw std::runtime_error(reason);
      std::cerr << formatted("weft: rank 0 refused a rank, and goes on waiting: {}\n", reason);
      return false;
    };
    if (request.run != own_.run) {
      return refuse(formatted("rank {} is of {}, but rank 0 at {} is of {}: give each run its own "
                              "--root, or if these are one run, give its ranks the same --run-id",
                              request.rank, describe_run(request.run), placement_.root.text(),
                              describe_run(own_.run)),
                    false);
    }
    // Without an ID, a rank with other flags may belong to another run.
    if (request.job != own_.job) {
      return refuse(formatted("rank {} runs '{}', but rank 0 runs '{}': give a run's ranks the "
                              "same flags, and each run its own --root",
                              request.rank, printable(request.job), own_.job),
                    !own_.run.empty());
    }
    // Rank 0 cannot tell which of two such processes is its own, so it takes neither.
    if (request.rank < 1 || request.rank >= placement_.size || ranks_[request.rank].is_open()) {
      return refuse(formatted("a second process claims rank {}: give each run its own --root or "
                              "--run-id",
                              request.rank),
                    true);
    }
    if (!socket.send(kAdmitted)) return false;
    listener_.note_admitted(socket);
    ranks_[request.rank] = std::move(socket);
    return true;
  }

  const Placement& placement_;
  const JoinRequest own_;
  RootListener listener_;
  std::deque<Caller> callers_;  // The oldest is first.
  std::vector<Socket> ranks_;   // Indexed by rank. A socket is open once its rank is admitted.
};

// Connects to rank 0, and keeps trying until rank 0 answers, because it may not have started yet.
// Only the watchdog ends the retries.
Socket join_root(const Address& root, const JoinRequest& request) {
  const std::vector<SocketAddress> addresses = resolve(root);
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    for (const SocketAddress& address : addresses) {
      Socket link = address.open_socket();
      if (connect(link.descriptor(), address.raw(), address.length()) != 0 ||
          !link.send(request.text())) {
        continue;
      }
      const std::string answer = link.receive().value_or("");
      if (answer == kAdmitted) return link;
      if (answer.starts_with(kRefused))
        throw std::runtime_error(printable(answer.substr(kRefused.size())));
    }
  }
}

}  // namespace

std::vector<Socket> rendezvous(const Placement& placement, const std::string& workload,
                               Watchdog& watchdog) {
  const JoinRequest own{placement.rank, placement.run,
                        formatted("{} --ranks {}", workload, placement.size)};
  watchdog.expect(formatted("rank 0 to listen at {}", placement.root.text()));
  if (placement.rank == 0) return Admission(placement, own).admit_all(watchdog);
  std::vector<Socket> sockets;
  sockets.push_back(join_root(placement.root, own));
  return sockets;
}

}  // namespace weft::bench
