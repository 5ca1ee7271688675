// Type-checked conversion to and from the void* handles of C interfaces.
#pragma once

#include <type_traits>

namespace weft {

// Converts a pointer to void* and back. Both sides name the same type T, so a pointer to a derived
// class is adjusted before its type is lost, and passing a pointer's address by mistake does not
// compile.
template <class T>
  requires std::is_class_v<T>
struct Opaque {
  static void* wrap(T* value) { return value; }
  static T* unwrap(void* value) { return static_cast<T*>(value); }
};

}  // namespace weft
