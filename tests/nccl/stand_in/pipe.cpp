#include "nccl/stand_in/pipe.h"

#include <algorithm>
#include <atomic>
#include <thread>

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

std::size_t round_up(std::size_t value, std::size_t unit) {
  return (value + unit - 1) / unit * unit;
}

template <class Byte>
std::span<Byte> part(std::span<Byte> bytes, std::size_t offset, std::size_t size) {
  offset = std::min(offset, bytes.size());
  return bytes.subspan(offset, std::min(size, bytes.size() - offset));
}

// LL128's flag has 64 bits, but the upper half stays zero in any run of ours.
std::uint32_t& flag_at(std::byte* position) { return *reinterpret_cast<std::uint32_t*>(position); }

}  // namespace

Pipe::Pipe(const Communicator& communicator, Fifo& fifo, Protocol protocol, Use use)
    : communicator_(communicator),
      fifo_(fifo),
      protocol_(protocol),
      slices_(protocol == Protocol::simple && use == Use::ring ? 2 : 1) {
  fifo_.step = round_up(fifo_.step, slices_ * slices_);
}

Pipe::Format Pipe::format() const {
  return protocol_ == Protocol::ll ? Format{8, 4, 2} : Format{128, 120, 16};
}

std::size_t Pipe::step_size() const {
  return communicator_.buffer_sizes[static_cast<unsigned>(protocol_)] / kSlots;
}

std::size_t Pipe::chunk_size() const {
  if (protocol_ == Protocol::simple) return step_size() * slices_ * slices_;
  return step_size() / format().line * format().data;
}

std::byte* Pipe::slot() const {
  const unsigned index = fifo_.step % kSlots;
  const bool shared = protocol_ == Protocol::simple && fifo_.offsets;
  return fifo_.buffers[static_cast<unsigned>(protocol_)] +
         (shared ? load(fifo_.offsets[index]) : index * step_size());
}

template <class Condition>
void Pipe::wait_until(Condition ready) const {
  while (!ready()) {
    if (load(*communicator_.aborted) != 0) throw Aborted{};
    std::this_thread::yield();
  }
}

// An empty slice is sent all the same.
template <class Byte>
std::span<Byte> Pipe::slice(std::span<Byte> chunk, unsigned index) const {
  const std::size_t size = round_up(chunk.size(), 64 * slices_) / slices_;
  return part(chunk, index * size, size);
}

void Pipe::send(std::span<const std::byte> chunk) {
  for (unsigned index = 0; index < slices_; ++index) send_slice(slice(chunk, index));
}

void Pipe::receive(std::span<std::byte> chunk) {
  store(*fifo_.head, fifo_.step);  // Gives back any steps skipped by rounding.
  for (unsigned index = 0; index < slices_; ++index) receive_slice(slice(chunk, index));
}

void Pipe::send_slice(std::span<const std::byte> slice) {
  wait_until([&] { return load(*fifo_.head) + kSlots >= fifo_.step + slices_; });
  std::size_t size = slice.size();
  if (protocol_ == Protocol::simple) {
    std::ranges::copy(slice, slot());
  } else {
    size = write_lines(slice);
  }
  store(fifo_.sizes[fifo_.step % kSlots], static_cast<int>(size));
  fifo_.step += slices_;
  if (protocol_ != Protocol::ll) store(*fifo_.tail, fifo_.step);
}

void Pipe::receive_slice(std::span<std::byte> slice) {
  if (protocol_ == Protocol::simple) {
    wait_until([&] { return load(*fifo_.tail) >= fifo_.step + slices_; });
    std::copy_n(slot(), slice.size(), slice.begin());
  } else {
    read_lines(slice);
  }
  fifo_.step += slices_;
  store(*fifo_.head, fifo_.step);
}

std::size_t Pipe::write_lines(std::span<const std::byte> slice) const {
  const auto [line, data, granule] = format();
  const std::size_t lines = round_up(slice.size(), data * granule) / data;
  std::byte* at = slot();
  for (std::size_t i = 0; i < lines; ++i, at += line) {
    std::ranges::copy(part(slice, i * data, data), at);
    flag_at(at + data) = static_cast<std::uint32_t>(fifo_.step + 1);
  }
  return lines * line;
}

// As on a GPU, each line is taken as soon as its flag shows, whatever the proxy has been told.
void Pipe::read_lines(std::span<std::byte> slice) const {
  const Format lines = format();
  std::byte* at = slot();
  for (std::size_t offset = 0; offset < slice.size(); offset += lines.data, at += lines.line) {
    wait_until([&] { return load(flag_at(at + lines.data)) == fifo_.step + 1; });
    const std::span<std::byte> piece = part(slice, offset, lines.data);
    std::copy_n(at, piece.size(), piece.begin());
  }
}

}  // namespace weft::stand_in
