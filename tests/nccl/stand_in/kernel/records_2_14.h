// The structures that NCCL 2.14.3 passes to its kernels. The layouts are private to that release,
// so the tests pin that exact version. Only the fields that the stand-in reads have names.
#pragma once

#include "nccl/stand_in/kernel/pipe.h"

namespace weft::stand_in::records_2_14 {

// One direction of one connection: a ring of slots, shared with NCCL's proxy thread.
struct Fifo {
  std::array<std::byte*, kProtocols> buffers;
  // The number of steps that the sender has produced. Each step uses one slot.
  std::uint64_t* tail;
  std::uint64_t* head;  // The number of steps that the receiver has consumed.
  std::array<std::byte, 24> unused;
  int* sizes;    // The size of each slot's data, which the GPU writes for the proxy thread.
  int* offsets;  // Each slot's offset in a shared buffer, which the proxy thread writes.
  std::uint64_t step;
  std::uint64_t unused_too;
};

struct Peer {
  struct Pair {
    Fifo collective, point_to_point;
  };
  Pair send, receive;
};

struct alignas(16) Channel {
  Peer* peers;
  int previous, next;
  const int* ring;  // All ranks in ring order, starting with this rank.
  std::array<std::byte, 128> unused;
  std::uint32_t* work_done;
};

struct Communicator {
  int rank, ranks;
  std::array<int, kProtocols> buffer_sizes;
  std::array<std::byte, 12> unused;
  std::uint32_t* aborted;
  Channel* channels;
};

struct Collective {
  bool used : 1;
  const std::byte* input;
  std::byte* output;
  std::size_t count;
  std::array<std::byte, 12> unused;
  // `lanes` channels share the operation, and `lane` is this channel's index among them.
  std::uint8_t lane, lanes;
  std::uint64_t unused_too;
};

struct Transfer {
  enum class Kind : std::uint8_t { none, send, receive };
  int peer : 30;
  Protocol protocol : 2;
  Kind kind;
  std::uint32_t buffer_high, buffer_low, size_high, size_low;
  std::uint32_t chunk;
};

struct Work {
  enum class Kind : std::uint8_t { collectives = 1, transfers = 2 };
  // The index of the channel's next record, counted from the launch's first record. In the
  // channel's last record, it is instead the value that the kernel stores in Channel::work_done if
  // `acknowledge` is set, to let NCCL reuse the records.
  std::int32_t next;
  std::uint16_t function;
  bool last : 1;
  bool acknowledge : 1;
  Kind kind;
  union {
    std::array<Collective, 9> collectives;
    std::array<Transfer, 16> transfers;
  };
};

static_assert(sizeof(Fifo) == 96 && sizeof(Channel) == 160 && sizeof(Communicator) == 48);
static_assert(sizeof(Collective) == 56 && sizeof(Transfer) == 28 && sizeof(Work) == 512);

}  // namespace weft::stand_in::records_2_14
