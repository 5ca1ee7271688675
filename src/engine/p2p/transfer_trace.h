// Turns what happens to transfers into trace events. This code runs only while tracing is on, and
// the protocol never depends on its state.
#pragma once

#include <array>
#include <cstdint>

#include "engine/connection/connection.h"
#include "tracing_impl/tracer.h"

namespace weft::engine {

// Names a message in a trace. The k-th send with a tag fills the k-th buffer with that tag, so both
// ends arrive at the same label without exchanging it. `sequence` is k, or -1 if it is not known.
struct Label {
  std::int64_t sequence;
  std::int32_t tag;
};

struct RequestTrace {
  Label label;  // For a receive, this is the label of its first buffer.
  // Three trace ranges: of the whole request, of a send from when it was accepted, and of its eager
  // packet.
  trace::Range whole, wire, packet;
};

struct EntryTrace {
  Label label;
  trace::Range whole;
};

// How many tags are counted on one connection. NCCL's tags are ranks, and only the ranks of one
// host share a connection.
inline constexpr unsigned kTracedTags = 16;

class TagCounts {
 public:
  // Gives the tag's index, adding the tag if it is new, or kTracedTags if the table is full.
  unsigned slot_of(std::int32_t tag);
  // next() gives the label of the tag's next message. take() also counts that message.
  Label next(std::int32_t tag);
  Label take(std::int32_t tag);

 private:
  unsigned used_ = 0;
  std::array<Label, kTracedTags> next_;
};

// Emits an `abandon` event for a transfer that is unfinished when its connection closes. The
// transfer's trace range ends next, and without this event it would look as if it had finished.
[[gnu::cold]] void mark_abandoned(const Connection& connection, Label label);

// Emits an `arrival` event, when a stripe or a whole message has reached its entry.
[[gnu::cold]] void mark_arrival(const Connection& connection, Label label, unsigned rail,
                                std::size_t bytes);

class SenderTracer {
 public:
  // Records that NCCL must try a send again. The send's trace range begins at the first refusal.
  [[gnu::cold]] void refused(const Connection& sender, std::int32_t tag, std::size_t bytes,
                             bool has_room);
  [[gnu::cold]] void accepted(const Connection& sender, std::int32_t tag, std::size_t bytes,
                              RequestTrace& send);
  [[gnu::cold]] void stalled(const Connection& sender, const RequestTrace& send, std::size_t bytes);
  // Counts an RMA operation that has no write, so that later labels match the target's.
  void skipped(std::int32_t tag) { counts_.take(tag); }
  [[gnu::cold]] void resumed();
  [[gnu::cold]] void closed(const Connection& sender);

  [[gnu::cold]] static void part_posted(const Connection& sender, const RequestTrace& send,
                                        unsigned rail, std::size_t bytes, bool eager,
                                        trace::Range& part);
  [[gnu::cold]] static void finished(RequestTrace& send);

 private:
  enum class Reason : std::uint8_t { none, grant, room };
  // A send that NCCL has been told to try again, and its open trace ranges.
  struct RefusedSend {
    Reason waits_for;
    Label label;
    trace::Range whole, wait;
  };

  TagCounts counts_;
  std::array<RefusedSend, kTracedTags> refused_sends_{};
  trace::Range stall_{};
  bool stalled_ = false;
};

class ReceiverTracer {
 public:
  ~ReceiverTracer() { refusal_.end(); }

  [[gnu::cold]] void refused(const Connection& receiver, std::int32_t tag, std::size_t capacity);
  [[gnu::cold]] void posted(const Connection& receiver, std::int32_t tag, std::size_t capacity,
                            EntryTrace& entry);

  // Emits the `arrival` event for the entry that is `ahead` after the next one to be posted, on a
  // connection with one tag.
  [[gnu::cold]] void arrived_early(const Connection& receiver, unsigned ahead, unsigned rail,
                                   std::size_t bytes) const;

  // Remembers a finished receive's label for the next flush, because NCCL flushes the receive that
  // it has just been told is done.
  void released(const RequestTrace& receive) { latest_ = receive.label; }
  [[gnu::cold]] void flush_posted(const Connection& receiver, RequestTrace& flush) const;

 private:
  TagCounts counts_;
  Label newest_posted_{.sequence = -1, .tag = 0};
  Label latest_{.sequence = -1, .tag = 0};
  trace::Range refusal_{};
  bool refused_ = false;
};

}  // namespace weft::engine
