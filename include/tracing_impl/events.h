// The events that Weft can trace. Events hold plain values, so a back end cannot depend on the
// engine. Users rely on the names and fields, which docs/profiling.md explains.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <variant>

namespace weft::trace {

// A fixed-size string in an event. The text is cut to fit, holds only printable ASCII, and always
// ends with a NUL.
template <std::size_t Size>
struct Text {
  Text() = default;
  Text(std::string_view text) {
    for (std::size_t i = 0; i < text.size() && i < Size - 1; ++i) {
      chars[i] = text[i] < ' ' || text[i] > '~' ? '?' : text[i];
    }
  }
  const char* c_str() const { return chars.data(); }

  std::array<char, Size> chars{};
};

// Identifies one end of a connection. Both ends report the same value in `connection`.
struct End {
  static constexpr const char* schema = "end";
  Text<91> self, peer;
  std::uint8_t sending;
  std::uint64_t connection;
  std::uint64_t communicator;  // Zero if NCCL does not tell the net plugin.

  void fields(auto&& visit) const {
    visit("self", self);
    visit("peer", peer);
    visit("sending", sending);
    visit("connection", connection);
    visit("communicator", communicator);
  }
};

// Identifies one message. A send and its receive have the same connection, tag and sequence.
struct Transfer {
  static constexpr const char* schema = "transfer";
  End end;
  // The message's position, from 0, among the connection's messages with the same tag. Only a
  // connection's first 16 tags are counted, and any further tag gives -1.
  std::int64_t sequence;
  std::uint64_t bytes;
  std::int32_t tag;
  Text<7> protocol;

  void fields(auto&& visit) const {
    end.fields(visit);
    visit("tag", tag);
    visit("sequence", sequence);
    visit("bytes", bytes);
    visit("protocol", protocol);
  }
};

struct Rail {
  static constexpr const char* schema = "rail";
  std::uint32_t rail;
  Text<24> nic;

  void fields(auto&& visit) const {
    visit("rail", rail);
    visit("nic", nic);
  }
};

// The part of a transfer that one rail carries. `of.bytes` is the size of this part, not of the
// whole message.
struct Part {
  static constexpr const char* schema = "part";
  Transfer of;
  Rail on;

  void fields(auto&& visit) const {
    of.fields(visit);
    on.fields(visit);
  }
};

struct Totals {
  static constexpr const char* schema = "totals";
  End end;
  std::uint64_t messages, bytes;

  void fields(auto&& visit) const {
    end.fields(visit);
    visit("messages", messages);
    visit("bytes", bytes);
  }
};

struct Failure {
  static constexpr const char* schema = "failure";
  End end;  // The connection that failed, or all zeros if no connection is involved.
  Text<256> cause;

  void fields(auto&& visit) const {
    end.fields(visit);
    visit("cause", cause);
  }
};

struct Memory {
  static constexpr const char* schema = "memory";
  std::uint64_t bytes;
  std::uint8_t on_gpu;

  void fields(auto&& visit) const {
    visit("bytes", bytes);
    visit("on_gpu", on_gpu);
  }
};

struct Endpoints {
  static constexpr const char* schema = "endpoints";
  std::uint8_t ingress;

  void fields(auto&& visit) const { visit("ingress", ingress); }
};

// A process's place in its job.
struct Member {
  static constexpr const char* schema = "member";
  Text<91> self;
  Text<65> job;
  std::uint64_t communicator;

  void fields(auto&& visit) const {
    visit("self", self);
    visit("job", job);
    visit("communicator", communicator);
  }
};

// The events from Send to Reopen are ranges, which have a beginning and an end.
struct Send : Transfer {
  static constexpr const char* name = "send";
};
struct Recv : Transfer {
  static constexpr const char* name = "recv";
};
struct WaitForGrant : Transfer {
  static constexpr const char* name = "wait_for_grant";
};
struct BackPressure : Transfer {
  static constexpr const char* name = "back_pressure";
};
struct Wire : Transfer {
  static constexpr const char* name = "wire";
};
struct Flush : Transfer {
  static constexpr const char* name = "flush";
};
struct Stripe : Part {
  static constexpr const char* name = "stripe";
};
struct Eager : Part {
  static constexpr const char* name = "eager";
};
struct Connect : End {
  static constexpr const char* name = "connect";
};
struct Register : Memory {
  static constexpr const char* name = "register";
};
struct Deregister : Memory {
  static constexpr const char* name = "deregister";
};
struct Reopen : Endpoints {
  static constexpr const char* name = "reopen";
};

// The events from Arrival to Error mark an instant.
struct Arrival : Part {
  static constexpr const char* name = "arrival";
};
struct Abandon : Transfer {
  static constexpr const char* name = "abandon";
};
struct Init : Member {
  static constexpr const char* name = "init";
};
struct OpenRail : Rail {
  static constexpr const char* name = "open_rail";
};
struct Accept : End {
  static constexpr const char* name = "accept";
};
struct Close : Totals {
  static constexpr const char* name = "close";
};
struct Error : Failure {
  static constexpr const char* name = "error";
};

using Event = std::variant<Send, Recv, WaitForGrant, BackPressure, Wire, Flush, Stripe, Eager,
                           Connect, Register, Deregister, Reopen, Arrival, Abandon, Init, OpenRail,
                           Accept, Close, Error>;

}  // namespace weft::trace
