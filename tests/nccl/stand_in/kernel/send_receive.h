// Emulates one NCCL channel's share of an ncclSend or an ncclRecv.
#pragma once

#include <algorithm>

#include "nccl/stand_in/kernel/pipe.h"

namespace weft::stand_in {

// Sends or receives the bytes of `rest` in chunks. An empty message still goes as one empty chunk,
// because NCCL's proxy thread expects it to use one slot of the connection.
inline void run_send_or_receive(bool sending, Pipe pipe, std::span<std::byte> rest,
                                std::size_t chunk_size) {
  if (!sending) pipe.start_receiving();
  do {
    const std::span chunk = rest.first(std::min(chunk_size, rest.size()));
    sending ? pipe.send(chunk) : pipe.receive(chunk);
    rest = rest.subspan(chunk.size());
  } while (!rest.empty());
  if (sending) pipe.finish_sending();
}

}  // namespace weft::stand_in
