// What a back end provides. Each is a header in backends/, and configure chooses among them.
#pragma once

#include <concepts>
#include <cstdint>

#include "common/settings/settings.h"
#include "tracing_impl/events.h"

namespace weft::trace {

// Any thread may call any of these, and a range may end on another than it began on.
template <class B>
concept Backend = requires(const Event& event, std::uint64_t range, TraceRows rows) {
  // Whenever the plugin starts, before anything is open. The other calls follow only if it is on.
  { B::start(rows) } noexcept;
  { B::on() } noexcept -> std::same_as<bool>;
  { B::name_this_thread("") } noexcept;
  { B::mark(event) } noexcept;
  // Zero means that it is not recorded, and is not to be ended.
  { B::begin(event) } noexcept -> std::same_as<std::uint64_t>;
  { B::end(range) } noexcept;
};

// Several back ends as one. With none, on() is a constant, and what it guards compiles to nothing.
template <Backend... Backends>
struct Tracer {
  static constexpr bool kAny = sizeof...(Backends) > 0;

  // Has no constructor, which would cost the data path an instruction: begin it or zero it first.
  class Range {
   public:
    void begin([[maybe_unused]] const Event& event) {
      ids_ = {(Backends::on() ? Backends::begin(event) : 0)...};
    }
    // Does nothing a second time.
    [[gnu::cold, gnu::noinline]] void end() {
      [[maybe_unused]] const std::uint64_t* id = ids_.data();
      (..., (*id != 0 ? Backends::end(*id) : void(), ++id));
      ids_ = {};
    }

   private:
    std::array<std::uint64_t, sizeof...(Backends)> ids_;
  };

  static void start([[maybe_unused]] TraceRows rows) { (Backends::start(rows), ...); }
  static bool on() { return __builtin_expect((Backends::on() || ...), false); }
  static void name_this_thread([[maybe_unused]] const char* name) {
    (..., (Backends::on() ? Backends::name_this_thread(name) : void()));
  }
  static void mark([[maybe_unused]] const Event& event) {
    (..., (Backends::on() ? Backends::mark(event) : void()));
  }
};

}  // namespace weft::trace
