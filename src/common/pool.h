// A pool of fixed-size records, so that the data path never calls the allocator.
#pragma once

#include <cassert>
#include <cstddef>
#include <new>
#include <vector>

#include "common/pages.h"
#include "common/poison.h"

namespace weft {

// Each connection claims its worst-case number of records when it opens, so no connection can
// starve another and taking a record cannot fail. A claim costs only address space. The record that
// was returned last is taken first, so the memory in use follows the transfers in flight and not
// the number of connections.
template <class T>
class Pool {
 public:
  // The right to hold up to `count` records at once. Constructing or growing a claim may throw
  // std::bad_alloc.
  class Claim {
   public:
    Claim(Pool& pool, std::size_t count) : pool_(pool), count_(count) { pool.claim(count); }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { pool_.claimed_ -= count_; }

    [[gnu::noinline]] void grow() {
      pool_.claim(1);
      ++count_;
    }
    void shrink() {
      --pool_.claimed_;
      --count_;
    }

    // Gives up the right to one record that is in use, which `other` may then give back.
    void transfer_one_to(Claim& other) {
      --count_;
      ++other.count_;
    }

    T& take() { return *new (pool_.next_slot()) T; }
    void give_back(T& record) {
      record.~T();
      pool_.free_ = new (&record) Free{pool_.free_};
      poison(&record, sizeof(T));
    }

   private:
    Pool& pool_;
    std::size_t count_;
  };

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() {
    for (const Pages& chunk : chunks_) {
      unpoison(chunk.bytes().data(), chunk.bytes().size());
    }
  }

 private:
  struct Free {
    Free* next;
  };
  static constexpr std::size_t kChunk = 8192;

  void claim(std::size_t count) {
    while (claimed_ + count > chunks_.size() * kChunk) chunks_.emplace_back(kChunk * sizeof(T));
    claimed_ += count;
  }

  void* next_slot() {
    static_assert(sizeof(T) >= sizeof(Free));
    if (Free* slot = free_) {
      unpoison(slot, sizeof(T));
      free_ = slot->next;
      return slot;
    }
    return untouched_slot();
  }
  [[gnu::cold, gnu::noinline]] void* untouched_slot() {
    assert(touched_ < claimed_);
    const std::size_t index = touched_++;
    return &chunks_[index / kChunk].bytes()[index % kChunk * sizeof(T)];
  }

  std::vector<Pages> chunks_;
  Free* free_ = nullptr;
  // The number of slots that have ever held a record. Slots are first used in order, so this is
  // also the index of the first slot that has never been touched.
  std::size_t touched_ = 0;
  std::size_t claimed_ = 0;
};

}  // namespace weft
