// Creates and maps the file that holds an emulated machine, and implements the locks in that file.
#include "efa/state.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <ctime>

#include "common/unique_fd.h"

namespace efa {
namespace {

// Whether a signal such as SIGSTOP has stopped the thread.
bool is_stopped(pid_t thread) {
  std::array<char, 128> text{};
  std::snprintf(text.data(), text.size(), "/proc/%d/stat", thread);
  const weft::UniqueFd file(open(text.data(), O_RDONLY | O_CLOEXEC));
  return read(file.number(), text.data(), text.size() - 1) > 0 &&
         std::strstr(text.data(), ") T ") != nullptr;
}

std::size_t size_for(int nics) { return sizeof(State) + (nics - 1) * sizeof(Nic); }

Mapping map(const weft::UniqueFd& file, std::size_t size) {
  void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file.number(), 0);
  if (start == MAP_FAILED) return {};
  madvise(start, size, MADV_DONTDUMP);
  return {static_cast<State*>(start), Unmap{size}};
}

}  // namespace

void RobustLock::initialize() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(&mutex_, &attributes);
}

// Returns true if the caller now holds the lock, even if the last holder died with it. Every change
// under these locks is published by a single store, so a dead holder leaves nothing to repair.
bool RobustLock::try_lock() {
  const int result = pthread_mutex_trylock(&mutex_);
  if (result == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
  return result == 0 || result == EOWNERDEAD;
}

void RobustLock::await_holder() {
  for (;;) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    ++deadline.tv_sec;
    const int result = pthread_mutex_timedlock(&mutex_, &deadline);
    if (result == EOWNERDEAD) pthread_mutex_consistent(&mutex_);
    if (result != ETIMEDOUT) return unlock();
    if (is_stopped(holder())) return;
  }
}

// The holder is read from glibc's futex word inside the mutex, which needs no system call. The low
// bits of a robust mutex's word hold the owner's thread id, and the kernel clears them when the
// owner dies.
pid_t RobustLock::holder() const {
  return __atomic_load_n(&mutex_.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK;
}

Receive Nic::receive_at(std::uint32_t queue_pair, std::uint16_t position) const {
  const std::uint32_t mask = queue_pairs[queue_pair].descriptors - 1;
  Receive receive{};
  for (Segment& segment : receive.segments) {
    const ReceiveDescriptor& entry = receives[queue_pair][(position + receive.count++) & mask];
    receive.id = entry.id;
    segment = {entry.address, entry.length, entry.key & kLocalKeyMask};
    if ((entry.key & ReceiveDescriptor::kLastSegment) != 0) break;
  }
  return receive;
}

bool State::alive(ProcessToken token) const {
  const ProcessEntry& process = processes[token % kMaxProcesses];
  return token != 0 && process.alive_lock.holder() != 0 && process.token == token;
}

void State::await_accesses_to(NicUsage::Target target) {
  for (const ProcessEntry& process : processes) {
    if (process.token == 0) continue;
    for (int i = 0; i < nic_count; ++i) {
      NicUsage& usage = nic(i).usage(process.token);
      if (usage.accessing.load() == target) usage.access_lock.await_holder();
    }
  }
}

std::uint64_t State::held(int index, Resource resource) {
  std::uint64_t total = 0;
  for (const ProcessEntry& process : processes) {
    if (alive(process.token)) total += nic(index).usage(process.token).held[resource];
  }
  return total;
}

void Unmap::operator()(State* state) const { munmap(state, size); }

Mapping create_state(const std::string& folder, int nics) {
  const weft::UniqueFd file(
      open((folder + "/state").c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  const std::size_t size = size_for(nics);
  if (!file.is_open() || ftruncate(file.number(), static_cast<off_t>(size)) != 0) return {};
  Mapping state = map(file, size);
  if (!state) return {};
  state->nic_count = nics;
  for (ProcessEntry& process : state->processes) process.alive_lock.initialize();
  for (int i = 0; i < nics; ++i) {
    for (NicUsage& usage : state->nic(i).usages) {
      usage.queue_lock.initialize();
      usage.access_lock.initialize();
    }
  }
  return state;
}

Mapping open_state(const std::string& folder) {
  const weft::UniqueFd file(open((folder + "/state").c_str(), O_RDWR | O_CLOEXEC));
  if (!file.is_open()) return {};
  const auto size = static_cast<std::size_t>(lseek(file.number(), 0, SEEK_END));
  Mapping state = size >= sizeof(State) ? map(file, size) : Mapping();
  if (state && size == size_for(state->nic_count)) return state;
  errno = EPROTO;  // The file's size shows that another build of the emulator made it.
  return {};
}

}  // namespace efa
