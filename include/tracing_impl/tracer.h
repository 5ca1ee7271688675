// What trace points use. They are ordinary code behind on(), so every build checks every one.
#pragma once

#include <type_traits>

#include "tracing_impl/selected.h"

namespace weft::trace {

using Range = Selected::Range;

// Never changes while anything is open.
inline bool on() { return Selected::on(); }
inline void mark(const Event& event) { Selected::mark(event); }

// State that only tracing uses. Without a back end it takes no room.
template <class T>
class TraceState {
 public:
  // Null unless tracing is on.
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

// A range that lasts as long as this does.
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
