// The structures that NCCL 2.22 and later pass to their kernel. The layouts are private to NCCL and
// change between releases, so the end of this file describes each release that the stand-in
// emulates. Only the fields that the stand-in reads have names.
#pragma once

#include "nccl/stand_in/kernel/functions.h"
#include "nccl/stand_in/kernel/pipe.h"

namespace weft::stand_in::records {

template <std::size_t Size>
using Unused = std::array<std::byte, Size>;

struct Connection {
  static constexpr int kNicReachesGpu = 4;

  std::array<std::byte*, kProtocols> buffers;
  Unused<24> unused_1;
  std::uint64_t* tail;
  std::uint64_t* head;
  int flags;
  int unused_2;
  int simple_slot_size;
  Unused<20> unused_3;
  SlotNote* notes;
  std::uint64_t step;
  Unused<40> unused_4;
};
static_assert(sizeof(Connection) == 152 && offsetof(Connection, notes) == 96);

struct Peer {
  struct Pair {
    Connection collective, point_to_point;
  };
  Pair send, receive;
};

// One channel's counters, through which the kernel tells NCCL's proxy thread which work records it
// has started or finished, and when. NCCL passes those times to a profiler plugin.
struct ProfilerCounters {
  struct Entry {
    std::uint64_t record_number, nanoseconds;
  };
  std::array<Entry, 64> entries;
};

template <class Channel, std::size_t Words>
struct Communicator {
  int rank, ranks;
  Unused<8> unused_1;
  std::array<int, kProtocols> buffer_sizes;
  int unused_2;
  std::array<std::uint32_t*, Words> words;
  std::uint32_t* aborted;
  Channel* channels;
  // The remaining fields exist only in a release with has_profiler_counters. `started` and
  // `finished` each have one element for each channel.
  Unused<8> unused_3;
  ProfilerCounters* started;
  ProfilerCounters* finished;

  // Returns an array that tells NCCL, for each channel, how far the kernel has read the work
  // buffer, so that NCCL can reuse the space. The array exists only in a release with
  // acknowledges_work.
  std::uint32_t* work_consumed() const { return words[Words - 2]; }
};

struct Tree {
  int depth, parent;
  std::array<int, 3> children;  // The ranks of the children. Unused places hold -1.
};

template <std::size_t RingPointers>
struct alignas(16) Channel {
  Peer** peers;
  int previous, next;
  // The first pointer is to the ranks in ring order, starting with this rank.
  std::array<const int*, RingPointers> ring;
  int ring_position;
  int padding;
  Tree tree;
  Unused<300> unused;
  // How many records the channel has finished. It exists only in a release with
  // has_profiler_counters.
  std::uint64_t records_done;
};

// A group of work records of one kind, for one channel. A work record describes one collective, or
// one send and one receive, for the kernel to run.
struct Batch {
  enum Kind : unsigned { send_receive, collective, registered_collective };

  // The distance, in batches, to the channel's next batch. It is 0 in the channel's last batch.
  unsigned next : 14;
  bool next_is_part_of_this : 1;
  Kind kind : 2;
  unsigned function : 15;
  // The first record's offset in the kernel's arguments or in the work buffer.
  std::uint32_t first_record;
  // Bit n is set if the batch includes the n-th record after `first_record`.
  std::uint64_t records;
};
static_assert(sizeof(Batch) == 16);

// The start of the kernel's arguments. One Batch for each channel follows, and then any further
// batches.
struct Arguments {
  enum class Storage : std::uint8_t { arguments, ring_buffer };

  void* communicator;
  std::uint64_t channels;  // A bit for each channel that has work.
  Storage storage;
  std::uint32_t work_mask;
  const std::byte* work_buffer;
};
static_assert(sizeof(Arguments) == 32);

// The work record of one send and one receive. In each array, the send comes first.
struct alignas(16) SendReceive {
  // kUsesLl and kRegistered are bits of `flags` that describe the send. The receive's bits are the
  // same values shifted left by one. kProfiled applies to the whole record.
  static constexpr unsigned kUsesLl = 1, kRegistered = 4;
  static constexpr unsigned kProfiled = 64;

  std::array<std::byte*, 2> buffers;
  std::array<std::size_t, 2> sizes;
  std::array<int, 2> peers;
  std::uint8_t all_channels, first_channel;
  std::array<std::uint8_t, 2> parts;
  // Each chunk size is encoded as five bits of exponent above three bits of mantissa.
  std::array<std::uint8_t, 2> chunk_sizes;
  std::uint8_t flags;
};
static_assert(sizeof(SendReceive) == 48);

// A collective's work record has three groups of fields: this header, CollectiveBuffers and
// CollectiveParts. The header comes first, and CollectiveLayout gives the offsets of the other two,
// which differ between releases.
struct CollectiveHeader {
  static constexpr unsigned kRegistered = 4, kOneRankOnEachHost = 64, kProfiled = 128;

  std::uint8_t first_channel, last_channel, warps, flags;
  int root;
};

struct CollectiveBuffers {
  std::byte* output;
  const std::byte* input;
};

// How a collective's elements are divided among channels. Each channel from CollectiveHeader's
// `first_channel` to its `last_channel` takes one contiguous part.
struct CollectiveParts {
  // The element counts of the first channel, of each middle channel, and of the last channel.
  std::array<std::size_t, 3> counts;
  // The chunk sizes of the first, middle and last channels, in 21 bits each.
  std::uint64_t chunk_sizes;
  std::uint64_t reduction_argument;
};

struct CollectiveLayout {
  std::size_t buffers, parts, size, size_if_registered;
};

// The layout and features of each NCCL release. Each later release inherits from the one before,
// and lists only what has changed.
struct Nccl2_22 {
  using Channel = records::Channel<1>;
  static constexpr std::size_t communicator_words = 2;
  static constexpr CollectiveLayout collective{8, 24, 64, 256};
  static constexpr FunctionSet functions{.sum_post_div_of_signed = true};
  static constexpr bool acknowledges_work = true;
  static constexpr bool reverses_part_numbers = true;
  static constexpr bool registers_collectives = false;
  static constexpr bool has_profiler_counters = false;
  static constexpr std::size_t largest_registered_chunk = SIZE_MAX;
};

struct Nccl2_23 : Nccl2_22 {
  static constexpr std::size_t communicator_words = 3;
  static constexpr CollectiveLayout collective{8, 56, 96, 288};
  static constexpr FunctionSet functions{.sum_post_div_of_signed = true, .pat = true};
};

// NCCL 2.26 has profiler counters of an older form, which the stand-in does not emulate.
struct Nccl2_26 : Nccl2_23 {
  static constexpr FunctionSet functions{.pat = true, .float8 = true};
  static constexpr bool registers_collectives = true;
  static constexpr std::size_t largest_registered_chunk = 1 << 30;
};

struct Nccl2_27 : Nccl2_26 {
  static constexpr std::size_t communicator_words = 2;
  static constexpr bool acknowledges_work = false;
  static constexpr bool has_profiler_counters = true;
};

struct Nccl2_28 : Nccl2_27 {
  static constexpr bool reverses_part_numbers = false;
};

struct Nccl2_29 : Nccl2_28 {
  using Channel = records::Channel<2>;
  static constexpr FunctionSet functions{.pat = true, .float8 = true, .all_gather_v = true};
};

struct Nccl2_30 : Nccl2_29 {
  static constexpr CollectiveLayout collective{24, 80, 128, 320};
};

static_assert(sizeof(Nccl2_22::Channel) == 368 && offsetof(Nccl2_22::Channel, tree) == 32);
static_assert(sizeof(Nccl2_29::Channel) == 368 && offsetof(Nccl2_29::Channel, tree) == 40 &&
              offsetof(Nccl2_29::Channel, records_done) == 360);

}  // namespace weft::stand_in::records
