// Copies an eager payload into the buffer that NCCL gave to irecv.
#pragma once

#include <cstdint>
#include <cstring>
#include <span>

namespace weft::engine {

// Copies into a buffer that a GPU may be polling, in 8-byte words and in ascending order. NCCL's LL
// protocols keep a flag in each word or in the last word of each line, and memcpy could make a flag
// visible before its data.
inline void place_in_order(std::span<const std::byte> payload, std::byte* destination) {
  using Word = std::uint64_t;
  std::size_t done = 0;
  // NCCL aligns every buffer that a GPU polls, so an unaligned one can be copied in any order.
  if (reinterpret_cast<std::uintptr_t>(destination) % sizeof(Word) == 0) {
    const std::size_t size = payload.size();
#pragma GCC unroll 8
    for (; done + sizeof(Word) <= size; done += sizeof(Word)) {
      Word word;
      std::memcpy(&word, payload.data() + done, sizeof(Word));
      __atomic_store_n(reinterpret_cast<Word*>(destination + done), word, __ATOMIC_RELEASE);
    }
  }
  if (done < payload.size()) {
    std::memcpy(destination + done, payload.data() + done, payload.size() - done);
  }
}

}  // namespace weft::engine
