// Marks memory as unusable for AddressSanitizer, so that it reports the use of a record that has
// been returned to its pool. In other builds the functions do nothing.
#pragma once

#include <cstddef>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace weft {

#ifdef __SANITIZE_ADDRESS__
inline void poison(const void* start, std::size_t size) { ASAN_POISON_MEMORY_REGION(start, size); }
inline void unpoison(const void* start, std::size_t size) {
  ASAN_UNPOISON_MEMORY_REGION(start, size);
}
#else
inline void poison(const void* /*start*/, std::size_t /*size*/) {}
inline void unpoison(const void* /*start*/, std::size_t /*size*/) {}
#endif

}  // namespace weft
