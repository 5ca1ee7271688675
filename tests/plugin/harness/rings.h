// Moves messages through rings of eight slots, as NCCL's proxy does for a collective. That way of
// calling is what earns a connection its standing grants.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <vector>

#include "plugin/harness/session.h"

namespace weft::test {

// The harness exports no ncclGetVersion, so the ABI version alone must show that NCCL is a release
// that may have standing grants.
inline constexpr int kNetOfCheckedReleases = 11;

// Returns a job of two emulated p5 hosts with two rails, whose silent NICs hold their operations
// until they are restored.
Job with_rings(Environment environment = {});

// NCCL's protocols, each of which has a ring of its own.
enum class Ring : std::uint8_t { ll, ll128, simple };

struct RingMessage {
  Ring ring;
  std::size_t size;
};
// Returns runs of messages in each protocol, from 0 bytes to a whole slot.
std::vector<RingMessage> random_ring_messages(std::uint64_t seed, std::size_t count);

// The three rings at one end of a connection, which must use ABI version kNetOfCheckedReleases.
class Rings {
 public:
  static constexpr std::size_t kSlots = 8;
  // This size fits every ring's slots, and is too large to be sent eagerly.
  static constexpr std::size_t kNotEager = 12 * KiB;

  // One message in its slot. The buffer is the message at a sender, and the slot at a receiver.
  struct Step {
    RingMessage message;
    std::uint64_t number;  // The step's number, which is also the seed of its payload.
    ReceiveBuffer buffer;
    Request* request = nullptr;
  };

  explicit Rings(Connection& connection, std::size_t ll_slot = 64 * KiB);

  Region& region(Ring ring) { return regions_.at(static_cast<std::size_t>(ring)); }
  // Takes the next step. At a sender, this writes the payload to the slot.
  Step next(const RingMessage& message);

  // Calls isend or irecv once. The step's request stays null if the plugin says "try again".
  Result try_post(Step& step);
  // Takes the next step, and posts it.
  Step post(const RingMessage& message, Where where = Where::current());
  // Posts the step unless it is posted, and polls until it is done or a call fails. Returns the
  // last call's result.
  Result outcome(Step& step, Where where = Where::current());
  // Waits for the step, which is posted first if need be. A receiver then checks and consumes it.
  void finish(Step step, Where where = Where::current());
  // Checks a step that has been received, blanks its slot, and calls irecvConsumed.
  void consume(const Step& step, Where where = Where::current());
  Result call_irecv_consumed();

  // Both ends must call the next three functions.
  // Moves the messages, with up to `depth` open at once. `midway` is called after half are posted.
  void stream(const std::vector<RingMessage>& messages, std::size_t depth = kSlots,
              const std::function<void()>& midway = {});
  // Moves enough messages for the sender to bind its LL and LL128 rings, if it may.
  void warm_up(const Channel& peer);
  // Moves a message that must be in the receiver's slot before its receive is posted.
  void expect_early_arrival(const Channel& peer, Ring ring, Where where = Where::current());

  // Deregisters the rings and replaces their pages, as NCCL does before it closes the connection.
  void free();
  // Checks that nothing has been written to the rings since free().
  void expect_untouched(Where where = Where::current());

 private:
  std::uint64_t number_for(const RingMessage& message) const;

  Connection& connection_;
  const abi::NetV11& table_;
  std::array<Region, 3> regions_;
  std::uint64_t steps_ = 0;
  Ring latest_ = Ring::ll;
};

// Runs two ranks with warmed-up rings on a connection from rank 0 to rank 1, or skips the test if
// libfabric is too old for standing grants. Only a job that sets WEFT_RAIL_TIMEOUT may lose a rail.
void run_with_rings(const Job& job,
                    const std::function<void(Rank&, Session&, Connection&, Rings&)>& both);

// Waits, with no call to the plugin, until the step's payload is in the receiver's slot.
void await_payload(const Rings::Step& step, Where where = Where::current());

}  // namespace weft::test
