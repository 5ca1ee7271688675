// Allocates NCCL's buffers, and writes and checks the messages in them.
#include "model/buffer.h"

#include <sys/mman.h>
#include <valgrind/valgrind.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <random>

#include "model/failure.h"

namespace model {
namespace {

std::map<const std::byte*, Buffer*, std::greater<>> buffers_by_address;

// Returns a message's content. Each message is a window on one random sequence, and starts one word
// later than the message before it.
std::span<const std::byte> content_of(std::size_t serial, std::size_t size) {
  constexpr std::size_t kStarts = 1 << 16;
  static std::vector<std::uint64_t> words;
  static std::mt19937_64 generator;
  while (words.size() <= kStarts + size / sizeof words[0]) words.push_back(generator());
  return std::as_bytes(std::span(words).subspan(serial % kStarts)).first(size);
}

}  // namespace

std::span<std::byte> map_pages(std::size_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) fail("there is no room for more buffers; give a smaller scenario");
  return {static_cast<std::byte*>(pages), size};
}

void copy_natively(std::byte* to, std::span<const std::byte> from) {
  // The first argument that valgrind gives the function is the thread's number.
  const auto copy = +[](long, void* target, const void* source, std::size_t size) {
    return std::memcpy(target, source, size);
  };
  VALGRIND_NON_SIMD_CALL3(copy, to, from.data(), from.size());
}

void Slot::note_write(std::size_t size, Nanoseconds first, Nanoseconds last) {
  landed += size;
  landed_at = last;
  if (landed > message_size || first < free_at) {
    fail("a write landed in a slot that the GPU may be reading");
  }
}

void Slot::require_unread() const {
  if (readers > 0) fail("a send was reported done while a NIC may still read its buffer");
}

void Slot::write_message(std::size_t serial) const {
  copy_natively(bytes.data(), content_of(serial, message_size));
}

void Slot::read_message(std::size_t serial, Nanoseconds finished) {
  const auto differs = +[](long, const void* one, const void* other, std::size_t size) -> long {
    return std::memcmp(one, other, size);
  };
  const std::byte* expected = content_of(serial, message_size).data();
  if (VALGRIND_NON_SIMD_CALL3(differs, bytes.data(), expected, message_size) != 0) {
    fail("the GPU read wrong data");
  }
  landed = 0;
  free_at = finished;
}

Buffer::Buffer(std::size_t slots, std::size_t slot_size, std::size_t message_size, bool on_gpu)
    : bytes_(map_pages(slots * slot_size)), on_gpu_(on_gpu) {
  for (std::size_t i = 0; i < slots; ++i) {
    slots_.push_back({bytes_.subspan(i * slot_size, slot_size), message_size});
  }
  buffers_by_address[bytes_.data()] = this;
}

Slot& Buffer::slot(std::size_t index) {
  Slot& chosen = slots_[index];
  if (chosen.message_size > chosen.bytes.size()) {
    fail("a message of {} bytes does not fit NCCL's slot of {}; give fewer bytes and more rounds",
         chosen.message_size, chosen.bytes.size());
  }
  return chosen;
}

Slot* Buffer::slot_holding(std::span<const std::byte> bytes) {
  const auto below = buffers_by_address.lower_bound(bytes.data());
  if (below == buffers_by_address.end()) return nullptr;
  Buffer& buffer = *below->second;
  const std::size_t offset = bytes.data() - below->first;
  const std::size_t slot_size = buffer.slots_.front().bytes.size();
  if (offset >= buffer.bytes_.size()) return nullptr;
  if (offset % slot_size + bytes.size() > slot_size) fail("a NIC's access runs past a slot's end");
  return &buffer.slots_[offset / slot_size];
}

}  // namespace model
