// Gives LeakSanitizer its list of leaks to ignore.
#include "plugin/harness/suppressions.h"

#include <atomic>

namespace {
std::atomic<bool> excusing = true;
}

void weft::test::stop_excusing_libfabric_leaks() { excusing = false; }

// LeakSanitizer looks this function up by name, and calls it when it has found a leak.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return excusing ? "leak:libfabric.so\n" : "";
}
