// What a receiver posts on ingress. Closing ingress ends all of it.
#pragma once

#include <array>

#include "common/pool.h"
#include "engine/p2p/errors.h"
#include "engine/p2p/request.h"
#include "engine/peer/rx_pool.h"

namespace weft::engine {

struct Errand : Operation, ListItem<> {
  enum class Purpose : std::uint8_t {
    receive,  // A tagged message, into `entry`.
    deliver,  // The eager payload in `envelope`, to `entry` on a GPU.
    flush,    // One rail's part of `flush`.
  };

  Errand() : Operation(Kind::errand) {}
  Purpose purpose;
  std::uint8_t faults = 0;
  unsigned rail;
  Connection* connection;
  std::span<std::byte> bytes;  // The caller's.
  const Memory* memory;        // Null if `bytes` is empty.
  std::uint32_t entry;
  Match match;
  Envelope* envelope;
  Request* flush;
};

class Errands;

// What a worker's receivers share.
struct ErrandDesk {
  Pool<Errand> records;
  List<Errands> due;  // Those with something to post.
  unsigned open = 0;

  // Marks a rail as failed if it has finished no errand for a while. Called at each of the rail
  // watch's rounds.
  void check_progress();
  std::array<unsigned, kMaxRails> on_rail{};
  std::array<unsigned, kMaxRails> quiet_rounds{};
  RailMask failed = 0;  // Their errands move once ingress has been fenced.
};

// One receiver's.
class Errands : public ListItem<> {
 public:
  Errands(ErrandDesk& desk, Connection& connection);
  ~Errands() { abandon(); }

  Errand& add(Errand::Purpose purpose, unsigned rail, std::span<std::byte> bytes,
              const Memory* memory);
  void finish(Errand& errand);
  void abandon();

  // False if it has failed too often. Otherwise it waits for the fence that this calls for.
  bool try_again(Errand& errand);
  // After a fence, for all that had been posted.
  void requeue();

  // Whether any is for `memory`, or with null whether there is any.
  bool concern(const Memory* memory) const;
  unsigned flushing() const;  // A bit for each rail with a flush to finish.

  // In order, which tagged receives rely on.
  template <Transport Port>
  void post(Port& port, const Memory& envelopes, const Memory& scratch) {
    for (Errand& errand : waiting_) {
      if (connection_.failure()) break;
      const Posted posted = post(port, errand, envelopes, scratch);
      if (posted.fault) on_refusal(errand, posted.fault, port.is_retryable(posted.fault));
      if (!posted.accepted) return;
      waiting_.remove(errand);
      posted_.push_back(errand);
    }
    unlist();
  }

 private:
  static constexpr unsigned kMostFaults = 4 * kMaxRails;

  void on_refusal(Errand& errand, Fault fault, bool is_retryable);
  void assign(Errand& errand, unsigned rail);
  void unassign(const Errand& errand);
  void move_on(Errand& errand);

  template <Transport Port>
  Posted post(Port& port, Errand& errand, const Memory& envelopes, const Memory& scratch) {
    const unsigned rail = errand.rail;
    if (errand.purpose == Errand::Purpose::receive) {
      // An empty receive still needs a valid region, and NCCL may have given none.
      return port.receive_tagged(rail, errand.memory ? errand.bytes : scratch.bytes.first(0),
                                 errand.memory ? *errand.memory : scratch, errand.match, errand);
    }
    const RemoteAddr remote = errand.memory->remote(errand.bytes.data());
    const RemoteKey key = errand.memory->keys[rail];
    if (errand.purpose == Errand::Purpose::flush) {
      const std::span sink = scratch.bytes.first(errand.bytes.size());
      return port.read_from_self({rail, sink, scratch, remote, key, errand});
    }
    const wire::WriteImmediate immediate{.connection = connection_.id,
                                         .generation = connection_.generation,
                                         .entry = errand.entry & wire::WriteImmediate::Entry::max};
    const std::span payload = errand.envelope->buffer.first(errand.bytes.size());
    return port.write_to_self({rail, payload, envelopes, remote, key, errand}, immediate.pack());
  }

  ErrandDesk& desk_;
  Connection& connection_;
  Pool<Errand>::Claim records_;
  List<Errand> waiting_;
  List<Errand> posted_;
  std::array<std::uint16_t, kMaxRails> flushes_{};  // By rail.
};

}  // namespace weft::engine
