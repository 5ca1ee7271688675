// A layer between the loaded plugin and libfabric, which fails a chosen call, and tracks which
// objects are open and which calls overlap. The layer sees only the plugin's own calls, and only in
// the process that installs it.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace weft::test::layer {

// Calls are named as in libfabric, without the fi_. "senddata" and "writedata" cover their msg
// forms too.
using Calls = std::set<std::string_view>;

// The error that a refused call returns, as the plugin prints it. A refused dupinfo returns null
// instead.
inline constexpr const char* kCode = "libfabric error 5";

// Installs the layer. Call this function once, after loading the plugin and before its first init.
void install(const char* library);

// Makes the plugin's nth call from now to any of `calls` fail, once. Consecutive calls from one
// place in the plugin on one libfabric object count as one call, and so do a domain's
// consecutive completion queues of one size.
void arm(const Calls& calls, int nth);
// Cancels arm, and returns the name of the call that was made to fail. The result is empty if the
// plugin never reached the nth call.
std::string_view disarm();

// From now on, writes and tagged messages are accepted but never reach the provider.
void swallow_payloads();
// Completes the last swallowed write or tagged message with an error, which the provider explains
// as kProviderText.
void fail_last_payload(int code, int provider_code);
inline constexpr const char* kProviderText = "the provider's own words";

// Makes fi_version give the plugin this version.
void claim_version(unsigned major, unsigned minor);

// Starts to record what the next two functions return. Call this function before the first init.
// From then on the calls of the plugin's admin threads take some milliseconds, so that a call that
// can overlap another does.
void watch_threads();
// Returns the pairs of calls, such as "cq_read and recv", that two threads have made at once
// although the domain's models forbid it. overlaps.h has the rules.
using Overlapping = std::set<std::string>;
Overlapping take_forbidden_overlaps();
// Returns the posts and the reads of completion queues in which libfabric has locked a mutex.
Calls transfers_that_locked();

// Lists the plugin's open libfabric objects, each by the name of the call that made it.
using Objects = std::multiset<std::string_view>;
Objects open_objects();
// Returns the start address of each registration so far.
std::vector<std::uintptr_t> registered_addresses();

}  // namespace weft::test::layer
