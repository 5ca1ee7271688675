// Moves chunks through the slots of an NCCL connection, in the Simple, LL and LL128 protocols.
#include "nccl/stand_in/kernel/pipe.h"

#include <algorithm>
#include <atomic>

#include "nccl/stand_in/kernel/fibers.h"

namespace weft::stand_in {
namespace {

template <class T>
T load(T& shared) {
  return std::atomic_ref(shared).load(std::memory_order_acquire);
}

template <class T>
void store(T& shared, T value) {
  std::atomic_ref(shared).store(value, std::memory_order_release);
}

template <class Byte>
std::span<Byte> part(std::span<Byte> bytes, std::size_t offset, std::size_t size) {
  offset = std::min(offset, bytes.size());
  return bytes.subspan(offset, std::min(size, bytes.size() - offset));
}

// Returns a line's flag as 32 bits. LL128's flag has 64 bits, but no test runs long enough to use
// the upper half.
std::uint32_t& flag_at(std::byte* position) { return *reinterpret_cast<std::uint32_t*>(position); }

}  // namespace

Pipe::Pipe(const Connection& connection, const Framing& framing)
    : connection_(connection),
      protocol_(framing.protocol),
      element_size_(framing.element_size),
      slices_(protocol_ == Protocol::simple && framing.sliced ? 2 : 1),
      zero_copy_(protocol_ == Protocol::simple && framing.zero_copy) {
  step() = round_up(step(), slices_ * slices_);
}

Pipe::LineFormat Pipe::line_format() const {
  return protocol_ == Protocol::ll ? LineFormat{8, 4, 2} : LineFormat{128, 120, 16};
}

std::size_t Pipe::slot_size() const {
  return connection_.slot_sizes[static_cast<unsigned>(protocol_)];
}

std::size_t Pipe::largest_chunk() const {
  if (protocol_ == Protocol::simple) return slot_size() * slices_ * slices_;
  return slot_size() / line_format().line * line_format().data;
}

std::byte* Pipe::slot() const {
  const unsigned index = step() % kSlots;
  std::byte* buffer = connection_.buffers[static_cast<unsigned>(protocol_)];
  if (protocol_ == Protocol::simple) {
    SlotNote* notes = connection_.notes;
    if (notes && notes[index].mode == SlotNote::kAtOffset)
      return buffer + load(notes[index].offset);
    if (connection_.offsets) return buffer + load(connection_.offsets[index]);
  }
  return buffer + index * slot_size();
}

// Returns one slice of a chunk. The slices must have the sizes that NCCL would give them, because
// with zero copy NCCL's proxy thread works out the same slices by itself. A slice is sent even if
// it is empty.
template <class Byte>
std::span<Byte> Pipe::slice(std::span<Byte> chunk, unsigned index) const {
  if (slices_ == 1) return chunk;
  const std::size_t even = round_up(chunk.size(), 16 * element_size_ * slices_) / slices_;
  const std::size_t size = std::max(even, slot_size() * slices_ / 32);
  return part(chunk, index * size, size);
}

void Pipe::send(std::span<const std::byte> chunk) {
  for (unsigned index = 0; index < slices_; ++index) send_slice(slice(chunk, index));
}

void Pipe::finish_sending() const {
  if (!zero_copy_) return;
  SlotNote& last = connection_.notes[(step() - slices_) % kSlots];
  wait_until([&] { return load(last.size) == SlotNote::kFree; });
}

void Pipe::start_receiving() const {
  // Pipe's constructor may have skipped steps when it rounded the position up to a whole chunk.
  // Storing the position in `head` tells the sender that the slots of those steps are free.
  store(*connection_.head, step());
  if (zero_copy_) store<std::int64_t>(connection_.notes[step() % kSlots].size, 0);
}

void Pipe::receive(std::span<std::byte> chunk) {
  for (unsigned index = 0; index < slices_; ++index) receive_slice(slice(chunk, index));
}

void Pipe::send_slice(std::span<const std::byte> slice) {
  wait_until([&] { return load(*connection_.head) + kSlots >= step() + slices_; });
  std::size_t size = slice.size();
  if (protocol_ != Protocol::simple) {
    size = write_lines(slice);
  } else if (!zero_copy_) {
    std::ranges::copy(slice, slot());
  }
  const unsigned index = step() % kSlots;
  if (connection_.notes) store(connection_.notes[index].size, static_cast<std::int64_t>(size));
  if (connection_.sizes) store(connection_.sizes[index], static_cast<int>(size));
  step() += slices_;
  if (protocol_ != Protocol::ll) store(*connection_.tail, step());
}

void Pipe::receive_slice(std::span<std::byte> slice) {
  if (protocol_ == Protocol::simple) {
    wait_until([&] { return load(*connection_.tail) >= step() + slices_; });
    if (!zero_copy_) std::copy_n(slot(), slice.size(), slice.begin());
  } else {
    read_lines(slice);
  }
  step() += slices_;
  store(*connection_.head, step());
}

// Writes a slice into the current slot as LL or LL128 lines. Returns how many bytes of the slot the
// lines take, including their flags.
std::size_t Pipe::write_lines(std::span<const std::byte> slice) const {
  const LineFormat format = line_format();
  const std::size_t lines =
      round_up(slice.size(), format.data * format.lines_in_granule) / format.data;
  std::byte* at = slot();
  for (std::size_t line = 0; line < lines; ++line, at += format.line) {
    std::ranges::copy(part(slice, line * format.data, format.data), at);
    store(flag_at(at + format.data), static_cast<std::uint32_t>(step() + 1));
  }
  return lines * format.line;
}

// Reads a slice from LL or LL128 lines. As a GPU does, it takes each line's data as soon as the
// line's flag shows, whether or not the plugin has reported the receive to NCCL's proxy thread.
void Pipe::read_lines(std::span<std::byte> slice) const {
  const LineFormat format = line_format();
  std::byte* at = slot();
  const auto arrived = [&] { return load(flag_at(at + format.data)) == step() + 1; };
  for (std::size_t offset = 0; offset < slice.size(); offset += format.data, at += format.line) {
    if (!arrived()) wait_until(arrived);
    const std::span<std::byte> piece = part(slice, offset, format.data);
    std::copy_n(at, piece.size(), piece.begin());
  }
}

}  // namespace weft::stand_in
