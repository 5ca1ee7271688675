#pragma once

#include <type_traits>

namespace weft {

// The only way that a value crosses a C interface as void*. Both sides name the same type, so a
// derived pointer is adjusted before its type is lost, and a pointer's address does not compile.
template <class T>
  requires std::is_class_v<T>
struct Opaque {
  static void* wrap(T* value) { return value; }
  static T* unwrap(void* value) { return static_cast<T*>(value); }
};

}  // namespace weft
