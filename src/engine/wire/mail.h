// What a receiver writes into its sender's mailbox with RDMA writes: grants, and the progress of
// its rings. The sender reads the mailbox while writes may be landing in it, in pieces and in any
// order, so each record ends in a checksum. docs/internals/protocol.md explains each field.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <tuple>

#include "common/remote.h"
#include "engine/wire/codec.h"

namespace weft::wire {

// A mailed grant has room for this many keys, so a device with more rails has no mailboxes.
inline constexpr unsigned kMailRails = 4;
using MailKeys = std::array<std::uint32_t, kMailRails>;  // EFA's keys have 32 bits.

// Converts the first keys to and from their mailed form. kNoKey does not survive that, so mailed
// keys come with a mask of the rails that have one.
inline MailKeys narrow(const RailKeys& keys) {
  MailKeys narrowed;
  for (unsigned rail = 0; rail < kMailRails; ++rail)
    narrowed[rail] = static_cast<std::uint32_t>(keys[rail]);
  return narrowed;
}
inline void widen(const MailKeys& keys, RailKeys& widened) {
  for (unsigned rail = 0; rail < kMailRails; ++rail) widened[rail] = RemoteKey{keys[rail]};
}

// Tells a receiver where its sender's mailbox is.
struct MailboxAddress {
  RemoteAddr start{};
  MailKeys keys{};
  std::uint32_t rails = 0;  // The rails that have a key. Zero if the sender has no mailbox.
  std::uint32_t unused = 0;
};

// Lets the sender fill one receive buffer, as a Grant frame does.
struct MailedGrant {
  RemoteAddr address;
  std::uint32_t capacity;
  std::int32_t tag;
  MailKeys keys;
  std::uint16_t into_gpu;
  std::uint16_t ingress_epoch;
  std::uint8_t rails;  // The rails that have a key.
  std::uint8_t place;  // The slot of a ring that the buffer is, as a Place, or zero.
  std::uint8_t eager_limit;
  std::uint8_t unretired;
  std::uint64_t checksum;
};

// Says how far the standing grants of a connection's rings reach.
struct RingProgress {
  std::uint64_t consumed;  // The first entry that the receiver's caller has not finished with.
  std::uint32_t ahead;     // How many entries from `consumed` on the sender may write.
  std::uint16_t ingress_epoch;
  std::uint16_t unused = 0;
  std::uint64_t checksum;
};

struct Mailbox {
  static constexpr unsigned kGrants = 64;
  // Successive RingProgress records take turns in these cells, so that one whose write is overtaken
  // does not replace the newest.
  static constexpr unsigned kProgressCells = 4;

  std::array<MailedGrant, kGrants> grants;  // Indexed by entry modulo kGrants.
  std::array<RingProgress, kProgressCells> progress;
};

namespace detail {

using Word [[gnu::may_alias]] = std::uint64_t;
template <Record T>
using Words = std::array<std::uint64_t, sizeof(T) / sizeof(std::uint64_t)>;

// Multiplies two words, and folds the halves of the product, so that every bit of the result
// depends on both.
inline std::uint64_t mix(std::uint64_t a, std::uint64_t b) {
  __extension__ const auto product = static_cast<unsigned __int128>(a) * b;
  return static_cast<std::uint64_t>(product) ^ static_cast<std::uint64_t>(product >> 64);
}

inline std::uint64_t checksum_of(const Words<MailedGrant>& words, std::uint64_t salt) {
  const std::uint64_t buffer = mix(words[0] ^ salt, words[1] ^ salt);
  const std::uint64_t keys = mix(words[2] ^ salt, words[3] ^ buffer);
  return mix(words[4] ^ salt, keys);
}
inline std::uint64_t checksum_of(const Words<RingProgress>& words, std::uint64_t salt) {
  return mix(mix(words[0] ^ salt, salt), words[1] ^ salt);
}

// Reads each word of a record once.
template <Record T>
Words<T> words_of(const T& record) {
  Words<T> words;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < std::tuple_size_v<Words<T>>; ++i)
    words[i] = __atomic_load_n(reinterpret_cast<const Word*>(&record) + i, __ATOMIC_RELAXED);
  return words;
}

}  // namespace detail

// Gives a record's checksum. `salt` is random for each connection, so a record that is torn, or
// that was written for an earlier owner of the mailbox, passes only by a chance of about 2^-64.
template <Record T>
std::uint64_t checksum_of(const T& record, std::uint64_t salt) {
  return detail::checksum_of(detail::words_of(record), salt);
}

// The salt for an entry's grant. All 64 bits of the entry's number count, so that a grant which is
// never overwritten cannot become valid again when the low bits wrap.
inline std::uint64_t salt_of(std::uint64_t nonce, std::uint64_t entry) { return nonce + entry; }

// False if a cell holds nothing beyond this count and this limit, so that it need not be checked.
inline bool may_be_newer(const RingProgress& cell, std::uint64_t consumed, std::uint64_t limit) {
  const std::uint64_t seen = __atomic_load_n(&cell.consumed, __ATOMIC_RELAXED);
  return seen > consumed || seen + __atomic_load_n(&cell.ahead, __ATOMIC_RELAXED) > limit;
}

// Copies a record out of a mailbox, and returns true if its checksum is right. Each word is read
// once, so the checksum is tested on the very values that are then used.
template <Record T>
bool copy_if_whole(const T& record, std::uint64_t salt, T& copy) {
  const detail::Words<T> words = detail::words_of(record);
#pragma GCC unroll 8
  for (std::size_t i = 0; i + 1 < std::tuple_size_v<detail::Words<T>>; ++i)
    __atomic_store_n(reinterpret_cast<detail::Word*>(&copy) + i, words[i], __ATOMIC_RELAXED);
  return words.back() == detail::checksum_of(words, salt);
}

}  // namespace weft::wire
