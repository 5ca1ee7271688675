// What the operating system says about this process.
#pragma once

#include <cstdint>
#include <string>

#if defined(__has_feature)
#define WEFT_HAS_FEATURE(feature) __has_feature(feature)
#else
#define WEFT_HAS_FEATURE(feature) 0
#endif
#if defined(__SANITIZE_THREAD__) || WEFT_HAS_FEATURE(thread_sanitizer)
#define WEFT_THREAD_SANITIZER 1
#else
#define WEFT_THREAD_SANITIZER 0
#endif
#if WEFT_THREAD_SANITIZER || defined(__SANITIZE_ADDRESS__) || WEFT_HAS_FEATURE(address_sanitizer)
#define WEFT_SANITIZER 1
#else
#define WEFT_SANITIZER 0
#endif

namespace weft::test {

inline constexpr bool kSanitized = WEFT_SANITIZER;
inline constexpr bool kThreadSanitized = WEFT_THREAD_SANITIZER;

struct Usage {
  std::int64_t heap_bytes, resident_bytes, descriptors;
};
Usage usage();

// Returns how often any thread or library has called operator new. Under a sanitizer it is always
// 0.
std::uint64_t allocations();

// Returns how many TCP connections have been attempted from this process's network namespace.
std::int64_t tcp_connection_attempts();

int backstop_threads();
bool has_mapped(const std::string& path_part);

struct Output {
  bool ok;
  std::string text;  // Standard output and standard error, together.
};
Output shell(const std::string& commands);

}  // namespace weft::test
