// The GPU's end of a connection, in each of NCCL's three protocols.
#pragma once

#include <span>

#include "nccl/stand_in/records.h"

namespace weft::stand_in {

// Thrown out of any wait once the communicator is aborted.
struct Aborted {};

// The proxy counts steps by itself, so each chunk must take the steps that NCCL expects.
class Pipe {
 public:
  enum class Use { ring, point_to_point };
  Pipe(const Communicator& communicator, Fifo& fifo, Protocol protocol, Use use);

  std::size_t chunk_size() const;
  void send(std::span<const std::byte> chunk);
  void receive(std::span<std::byte> chunk);

 private:
  // LL and LL128 send whole granules of lines, each `data` bytes and then a flag.
  struct Format {
    std::size_t line, data, granule;
  };
  Format format() const;
  std::size_t step_size() const;
  std::byte* slot() const;
  template <class Condition>
  void wait_until(Condition ready) const;
  template <class Byte>
  std::span<Byte> slice(std::span<Byte> chunk, unsigned index) const;

  void send_slice(std::span<const std::byte> slice);
  void receive_slice(std::span<std::byte> slice);
  std::size_t write_lines(std::span<const std::byte> slice) const;
  void read_lines(std::span<std::byte> slice) const;

  const Communicator& communicator_;
  Fifo& fifo_;
  const Protocol protocol_;
  const unsigned slices_;  // In a chunk, and also steps in a slice.
};

}  // namespace weft::stand_in
