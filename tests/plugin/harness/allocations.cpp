// Replaces operator new, to count allocations. The standard library's array and nothrow forms call
// the two forms that are defined here.
#include <sys/prctl.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <new>
#include <string_view>

#include "plugin/harness/process.h"

namespace {
std::atomic<std::uint64_t> count;
}

std::uint64_t weft::test::allocations() { return count; }

// The operators are not replaced in a sanitized build, because the sanitizer needs its own in order
// to match each delete with its new.
#if !WEFT_SANITIZER
void* operator new(std::size_t size, std::align_val_t alignment) {
  // The inquiry's thread lists the peers once a second, and is no part of the data path.
  std::array<char, 16> thread{};
  prctl(PR_GET_NAME, thread.data());
  count += std::string_view(thread.data()) != "weft-inquiry";
  void* memory = nullptr;
  if (posix_memalign(&memory, static_cast<std::size_t>(alignment), size) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}
void* operator new(std::size_t size) {
  return operator new(size, std::align_val_t{__STDCPP_DEFAULT_NEW_ALIGNMENT__});
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t) noexcept { std::free(memory); }
#endif
