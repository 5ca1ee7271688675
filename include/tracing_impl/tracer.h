// The interface that trace points use. A trace point is ordinary code behind `if (trace::on())`, so
// every build compiles and checks it, even a build with no back end.
#pragma once

#include <type_traits>

#include "tracing_impl/selected.h"

namespace weft::trace {

using Range = Selected::Range;

// Whether any back end is recording. The result never changes while an endpoint is open.
inline bool on() { return Selected::on(); }
inline void mark(const Event& event) { Selected::mark(event); }

// Holds state that only tracing uses. In a build with no back end it takes no space.
template <class T>
class TraceState {
 public:
  // Returns the state, or null if tracing is off.
  T* get() {
    if constexpr (Selected::kAny) {
      if (on()) return &value_;
    }
    return nullptr;
  }

 private:
  struct Nothing {};
  [[no_unique_address]] std::conditional_t<Selected::kAny, T, Nothing> value_;
};

// Traces a range from its construction to its destruction. `make_event` is called only if tracing
// is on.
class Scope {
 public:
  explicit Scope(auto make_event) {
    if (Range* range = range_.get()) range->begin(make_event());
  }
  Scope(const Scope&) = delete;
  ~Scope() {
    if (Range* range = range_.get()) range->end();
  }

 private:
  TraceState<Range> range_;
};

}  // namespace weft::trace
