// Faults in libraries under the plugin, which it can do nothing about.
// The sanitizers' runtimes look these functions up by name.
// NOLINTBEGIN(bugprone-reserved-identifier)

// libfabric 1.17's net provider loses an fi_info for each endpoint and each accepted socket.
// The stack shows no caller, so this would hide one lost by the plugin too; the tests that
// measure the heap would not.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:fi_dupinfo\n";
}

// NOLINTEND(bugprone-reserved-identifier)
