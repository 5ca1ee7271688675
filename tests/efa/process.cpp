// Attaches a process to the emulated machine, runs its threads, and emulates
// RLIMIT_MEMLOCK.
#include "efa/process.h"

#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <thread>

#include "efa/nic_thread.h"

// ThreadSanitizer's runtime defines these functions, if the program has it.
extern "C" {
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreReadsBegin(const char*, int);
[[gnu::weak, gnu::visibility("default")]] void AnnotateIgnoreWritesBegin(const char*, int);
}

namespace efa {
namespace {

// The background thread looks for waiting operations at this interval. It goes on looking
// kIdlePolls times after it last found any, and only then sleeps until it is woken, so that a
// process that posts often does not pay for waking it.
constexpr std::chrono::microseconds kPollInterval{500};
constexpr int kIdlePolls = 40;

// The emulator's state for this process. It is never destroyed, because libfabric closes devices
// while the process exits. A forked child starts with a new one.
struct Process {
  // In a forked child, the parent's state, which stays reachable so that leak checkers accept it.
  Process* parent = nullptr;
  std::mutex mutex;
  std::atomic<ProcessToken> token = 0;
  std::array<std::atomic<Adapter*>, kMaxNics> adapters{};
  std::array<std::atomic<std::uint32_t>, kMaxNics> stalls_timed_out{};
  std::atomic<bool> has_nic_thread = false;
  std::atomic<int> background_asleep = 0;
  std::atomic<std::uint64_t> locked_bytes = 0;
};
Process* process;

std::atomic<State*> attached;
// The RLIMIT_MEMLOCK that this process has set with setrlimit, which overrides the machine's.
std::optional<rlimit> chosen_memlock;

[[gnu::constructor]] void start() {
  process = new Process;
  pthread_atfork(nullptr, nullptr, [] { process = new Process{.parent = process}; });
}

ProcessToken claim_token(State& state) {
  for (std::uint32_t i = 0; i < kMaxProcesses; ++i) {
    ProcessEntry& entry = state.processes[i];
    if (entry.alive_lock.holder() != 0 || !entry.alive_lock.try_lock()) continue;
    const ProcessToken token = (entry.token == 0 ? i : entry.token.load()) + kMaxProcesses;
    entry.token = token;
    for (int nic = 0; nic < state.nic_count; ++nic) {
      for (auto& count : state.nic(nic).usage(token).held) count = 0;
    }
    return token;
  }
  die("more than %u processes use this machine; run fewer ranks", kMaxProcesses);
}

ProcessEntry& own_entry() { return machine()->processes[process->token % kMaxProcesses]; }

bool has_work(const Adapter* adapter) { return adapter != nullptr && adapter->waiting_count > 0; }

// Advances the waiting operations of each of this process's adapters. Returns true if any operation
// got further.
bool advance_all_adapters() {
  bool moved = false;
  for (Adapter* adapter : process->adapters) {
    if (!has_work(adapter)) continue;
    const std::unique_lock lock(adapter->mutex, std::try_to_lock);
    if (lock) moved |= adapter->advance_any();
  }
  return moved;
}

// The body of the background thread, which retries operations that were posted through verbs, so
// that they finish even if the application never polls. The thread also holds the process's
// ProcessEntry::alive_lock, because the kernel frees that lock when its holder ends, and an
// application's thread might end before the process does.
[[noreturn]] void run_background_thread() {
  pthread_setname_np(pthread_self(), "efa-courier");
  process->token = claim_token(*machine());
  process->token.notify_all();
  for (int idle = kIdlePolls;; ++idle) {
    if (idle >= kIdlePolls) process->background_asleep = 1;
    if (std::ranges::any_of(process->adapters, has_work)) {
      idle = process->background_asleep = 0;
      while (advance_all_adapters()) continue;
    } else if (idle >= kIdlePolls) {
      process->background_asleep.wait(1);
      idle = 0;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

// ThreadSanitizer sees the calling thread's copies, but not the doorbells and atomics that order
// them with the program's accesses. It is told to ignore them, as it would a real NIC's DMA.
void hide_from_thread_sanitizer() {
  if (AnnotateIgnoreReadsBegin == nullptr || AnnotateIgnoreWritesBegin == nullptr) return;
  AnnotateIgnoreReadsBegin(__FILE__, __LINE__);
  AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

// Starts a thread to which none of the program's signals are delivered.
void start_thread(void (*body)()) {
  sigset_t all, before;
  sigfillset(&all);
  sigdelset(&all, SIGSEGV);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread([body] {
    hide_from_thread_sanitizer();
    body();
  }).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void join() {
  dma::allow_peer_access();
  start_thread(run_background_thread);
  process->token.wait(0);
}

std::optional<rlimit> emulated_memlock() {
  if (chosen_memlock) return chosen_memlock;
  State* state = attached;
  Mapping temporary;
  if (const char* folder = std::getenv(kMachineVariable); state == nullptr && folder != nullptr) {
    temporary = open_state(folder);
    state = temporary.get();
  }
  if (state == nullptr) return std::nullopt;
  const std::uint64_t soft = current(state->limits.memlock);
  return rlimit{soft, std::max(soft, current(state->limits.memlock_hard))};
}

// Implements getrlimit and setrlimit. RLIMIT_MEMLOCK is emulated, and other limits go to the
// kernel.
int exchange_limit(int resource, const void* wanted, void* found) {
  const auto limit = resource == RLIMIT_MEMLOCK ? emulated_memlock() : std::nullopt;
  if (!limit) return static_cast<int>(syscall(SYS_prlimit64, 0, resource, wanted, found));
  if (found != nullptr) std::memcpy(found, &*limit, sizeof(rlimit));
  if (wanted == nullptr) return 0;
  rlimit next{};
  std::memcpy(&next, wanted, sizeof(next));
  if (next.rlim_cur > next.rlim_max || next.rlim_max > limit->rlim_max) {
    errno = next.rlim_cur > next.rlim_max ? EINVAL : EPERM;
    return -1;
  }
  chosen_memlock = next;
  return 0;
}

}  // namespace

const std::string& machine_folder() {
  static const char* const named = std::getenv(kMachineVariable);
  static const auto* const folder = new std::string(named != nullptr ? named : "");
  return *folder;
}

State* machine() {
  static State* const state = []() -> State* {
    if (machine_folder().empty()) return nullptr;
    attached = open_state(machine_folder()).release();
    if (attached != nullptr) return attached;
    die("cannot open the machine in %s: %s; start the command with tests/efa/run",
        machine_folder().c_str(), std::strerror(errno));
  }();
  return state;
}

Adapter& adapter(int nic) {
  const std::lock_guard lock(process->mutex);
  if (process->token == 0) join();
  std::atomic<Adapter*>& slot = process->adapters[nic];
  if (slot == nullptr) slot = new Adapter(*machine(), nic, process->token);
  return *slot;
}

void wake_background_thread() {
  if (process->background_asleep == 0) return;
  process->background_asleep = 0;
  process->background_asleep.notify_one();
}

const std::array<std::atomic<Adapter*>, kMaxNics>& adapters() { return process->adapters; }

void need_nic_thread() {
  if (process->has_nic_thread.exchange(true)) return wake_nic_thread(own_entry());
  start_thread([] { run_nic_thread(own_entry()); });
}

bool is_ours(const Adapter& adapter) { return adapter.token == process->token; }

std::atomic<std::uint32_t>& stall_timed_out(int nic) { return process->stalls_timed_out[nic]; }

bool lock_memory(std::uint64_t bytes) {
  const std::uint64_t total = process->locked_bytes += bytes;
  if (bytes == 0 || total <= emulated_memlock()->rlim_cur) return true;
  unlock_memory(bytes);
  return false;
}

void unlock_memory(std::uint64_t bytes) { process->locked_bytes -= bytes; }

void die(const char* format, ...) {
  std::array<char, 512> text{};
  va_list values;
  va_start(values, format);
  std::vsnprintf(text.data(), text.size(), format, values);
  va_end(values);
  std::fprintf(stderr, "emulated EFA: %s\n", text.data());
  std::abort();
}

}  // namespace efa

#pragma GCC visibility push(default)
extern "C" {
int getrlimit(int resource, rlimit* limit) noexcept {
  return efa::exchange_limit(resource, nullptr, limit);
}
int getrlimit64(int resource, rlimit64* limit) noexcept {
  return efa::exchange_limit(resource, nullptr, limit);
}
int setrlimit(int resource, const rlimit* limit) noexcept {
  return efa::exchange_limit(resource, limit, nullptr);
}
int setrlimit64(int resource, const rlimit64* limit) noexcept {
  return efa::exchange_limit(resource, limit, nullptr);
}
}
#pragma GCC visibility pop
