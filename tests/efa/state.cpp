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

// Whatever these locks guard is published by a single store, so a death leaves nothing to repair.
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

// The kernel's robust futex protocol fixes this word's meaning.
pid_t RobustLock::holder() const {
  return __atomic_load_n(&mutex_.__data.__lock, __ATOMIC_ACQUIRE) & FUTEX_TID_MASK;
}

bool State::alive(Ticket ticket) const {
  const ProcessEntry& process = processes[ticket % kMaxProcesses];
  return ticket != 0 && process.life.holder() != 0 && process.ticket == ticket;
}

std::uint64_t State::held(int index, Resource resource) {
  std::uint64_t total = 0;
  for (const ProcessEntry& process : processes) {
    if (alive(process.ticket)) total += nic(index).tenant(process.ticket).held[resource];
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
  for (ProcessEntry& process : state->processes) process.life.initialize();
  for (int i = 0; i < nics; ++i) {
    for (Tenant& tenant : state->nic(i).tenants) tenant.gate.initialize();
  }
  return state;
}

Mapping open_state(const std::string& folder) {
  const weft::UniqueFd file(open((folder + "/state").c_str(), O_RDWR | O_CLOEXEC));
  if (!file.is_open()) return {};
  const auto size = static_cast<std::size_t>(lseek(file.number(), 0, SEEK_END));
  Mapping state = size >= sizeof(State) ? map(file, size) : Mapping();
  if (state && size == size_for(state->nic_count)) return state;
  errno = EPROTO;  // Made by another build.
  return {};
}

}  // namespace efa
