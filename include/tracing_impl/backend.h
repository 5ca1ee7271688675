// The interface of a tracing back end. Each back end is a header in backends/, and configure
// chooses which of them are built in.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>

#include "tracing_impl/events.h"

namespace weft::trace {

// Whether a timeline has a row for each rail and each peer, or a row for each connection.
enum class RowGrouping : std::uint8_t { rail, connection };

// Any thread may call a back end's functions, and a range may end on a different thread from the
// one that began it.
template <class B>
concept Backend = requires(const Event& event, std::uint64_t range, RowGrouping rows) {
  // `start` is called whenever the plugin starts, before any endpoint is open. `name_this_thread`,
  // `mark` and `begin` are called only while `on` returns true.
  { B::start(rows) } noexcept;
  { B::on() } noexcept -> std::same_as<bool>;
  { B::name_this_thread("") } noexcept;
  { B::mark(event) } noexcept;
  // `begin` returns the range's id. Zero means that the range is not recorded and must not be
  // ended.
  { B::begin(event) } noexcept -> std::same_as<std::uint64_t>;
  { B::end(range) } noexcept;
};

// Forwards each call to all of the given back ends. With no back end, on() is the constant false,
// so the code that it guards compiles to nothing.
template <Backend... Backends>
struct Tracer {
  static constexpr bool kAny = sizeof...(Backends) > 0;

  // An interval in the trace. A Range starts uninitialised, because a constructor would cost the
  // data path an instruction. Call `begin`, or zero the object, before calling `end`.
  class Range {
   public:
    void begin([[maybe_unused]] const Event& event) {
      ids_ = {(Backends::on() ? Backends::begin(event) : 0)...};
    }
    // Ends the range in every back end that recorded it. A second call does nothing.
    [[gnu::cold, gnu::noinline]] void end() {
      [[maybe_unused]] const std::uint64_t* id = ids_.data();
      (..., (*id != 0 ? Backends::end(*id) : void(), ++id));
      ids_ = {};
    }

   private:
    std::array<std::uint64_t, sizeof...(Backends)> ids_;
  };

  static void start([[maybe_unused]] RowGrouping rows) { (Backends::start(rows), ...); }
  static bool on() { return __builtin_expect((Backends::on() || ...), false); }
  static void name_this_thread([[maybe_unused]] const char* name) {
    (..., (Backends::on() ? Backends::name_this_thread(name) : void()));
  }
  static void mark([[maybe_unused]] const Event& event) {
    (..., (Backends::on() ? Backends::mark(event) : void()));
  }
};

}  // namespace weft::trace
