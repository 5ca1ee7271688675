#pragma once

#include <concepts>
#include <type_traits>

#include "tracing_impl/events.h"

namespace weft::trace {

template <class E>
concept Event = std::is_trivially_copyable_v<E> && requires {
  { E::name } -> std::convertible_to<const char*>;
};

// Every build checks every trace point. With no back end they compile to nothing.
template <class... Backends>
struct Tracer {
  template <Event E>
  static void emit([[maybe_unused]] const E& event) noexcept {
    (Backends::record(event), ...);
  }
};

using Selected = Tracer<>;

template <Event E>
void emit(const E& event) noexcept {
  Selected::emit(event);
}

}  // namespace weft::trace
