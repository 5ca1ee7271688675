#include "sim/call_hash.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

namespace {

constexpr std::uintptr_t kFirstAddress = std::uintptr_t{1} << 44;
std::uintptr_t next_address = kFirstAddress;

}  // namespace

// Packets carry the addresses of registered pages, so those must be the same in every run.
extern "C" void* mmap(void* address, std::size_t size, int protection, int flags, int file,
                      long offset) {
  if (!address) {
    address = reinterpret_cast<void*>(next_address);
    next_address += (size + 8191) / 4096 * 4096;
  }
  return reinterpret_cast<void*>(syscall(SYS_mmap, address, size, protection, flags, file, offset));
}

namespace weft::sim {

CallHash::CallHash() { next_address = kFirstAddress; }

CallHash::~CallHash() {
  if (const char* path = std::getenv("SIM_HASHES"))
    std::ofstream(path, std::ios::app) << value_ << ' ' << calls_ << '\n';
}

}  // namespace weft::sim
