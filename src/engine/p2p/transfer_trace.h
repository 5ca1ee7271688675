// Turns what happens to transfers into trace events. It runs only while tracing is on, and the
// protocol never reads anything of it.
#pragma once

#include <array>
#include <cstdint>

#include "engine/connection/connection.h"
#include "tracing_impl/tracer.h"

namespace weft::engine {

// The k-th send with a tag fills the k-th buffer with that tag, so each end can count alone.
struct Label {
  std::int64_t sequence;
  std::int32_t tag;
};

struct RequestTrace {
  Label label;  // For a receive, its first buffer's.
  trace::Range whole, wire, packet;
};

struct EntryTrace {
  Label label;
  trace::Range whole;
};

// NCCL's tags are ranks, and at most a host's share a connection.
inline constexpr unsigned kTracedTags = 16;

class TagCounts {
 public:
  // kTracedTags if there are too many.
  unsigned slot_of(std::int32_t tag);
  Label next(std::int32_t tag);
  Label take(std::int32_t tag);

 private:
  unsigned used_ = 0;
  std::array<Label, kTracedTags> next_;
};

// Marks a transfer whose range is about to end only because its connection is closing.
[[gnu::cold]] void mark_abandoned(const Connection& connection, Label label);

[[gnu::cold]] void mark_arrival(const Connection& connection, Label label, unsigned rail,
                                std::size_t bytes);

class SenderTracer {
 public:
  // A send's range begins at the first call that offers it.
  [[gnu::cold]] void refused(const Connection& sender, std::int32_t tag, std::size_t bytes,
                             bool has_room);
  [[gnu::cold]] void accepted(const Connection& sender, std::int32_t tag, std::size_t bytes,
                              RequestTrace& send);
  [[gnu::cold]] void stalled(const Connection& sender, const RequestTrace& send, std::size_t bytes);
  void skipped(std::int32_t tag) { counts_.take(tag); }  // An entry that takes no write.
  [[gnu::cold]] void resumed();
  [[gnu::cold]] void closed(const Connection& sender);

  [[gnu::cold]] static void part_posted(const Connection& sender, const RequestTrace& send,
                                        unsigned rail, std::size_t bytes, bool eager,
                                        trace::Range& part);
  [[gnu::cold]] static void finished(RequestTrace& send);

 private:
  enum class Reason : std::uint8_t { none, grant, room };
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

  // NCCL flushes the receive that it has just been told is done.
  void released(const RequestTrace& receive) { latest_ = receive.label; }
  [[gnu::cold]] void flush_posted(const Connection& receiver, RequestTrace& flush) const;

 private:
  TagCounts counts_;
  Label latest_{.sequence = -1, .tag = 0};
  trace::Range refusal_{};
  bool refused_ = false;
};

}  // namespace weft::engine
