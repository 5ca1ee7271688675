// Records events as LTTng-UST tracepoints.
#include "tracing_impl/backends/lttng.h"

#include <dlfcn.h>
#include <lttng/ust-fork.h>
#include <pthread.h>

#include <atomic>

#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "tracing_impl/lttng_provider.h"

namespace weft::trace {
namespace {

std::atomic<std::uint64_t> ranges;

// Tells LTTng about each fork. Otherwise a forked child inherits LTTng's record of the parent's
// threads, and can crash as it exits. If the user has preloaded liblttng-ust-fork, that library
// does this job, and doing it twice would deadlock.
[[gnu::constructor]] void follow_forks() {
  if (dlopen("liblttng-ust-fork.so.1", RTLD_LAZY | RTLD_NOLOAD)) return;
  static thread_local sigset_t signals;
  pthread_atfork([] { lttng_ust_before_fork(&signals); },
                 [] { lttng_ust_after_fork_parent(&signals); },
                 [] { lttng_ust_after_fork_child(&signals); });
}

#define WEFT_RECORD(Kind, tracepoint, FIELDS)                      \
  std::uint64_t record(const Kind& event, bool lasts) {            \
    static_assert(std::string_view(Kind::name) == #tracepoint);    \
    if (!lttng_ust_tracepoint_enabled(weft, tracepoint)) return 0; \
    const std::uint64_t range = lasts ? ++ranges : 0;              \
    lttng_ust_do_tracepoint(weft, tracepoint, &event, range);      \
    return range;                                                  \
  }
WEFT_EVENTS(WEFT_RECORD)

}  // namespace

// NOLINTBEGIN(bugprone-exception-escape): an Event is never valueless.
void Lttng::mark(const Event& event) noexcept {
  std::visit([](const auto& kind) { record(kind, false); }, event);
}

std::uint64_t Lttng::begin(const Event& event) noexcept {
  return std::visit([](const auto& kind) { return record(kind, true); }, event);
}
// NOLINTEND(bugprone-exception-escape)

void Lttng::end(std::uint64_t range) noexcept { lttng_ust_tracepoint(weft, end, range); }

}  // namespace weft::trace
