// Buffers on the stand-in GPU or the host whose contents tests can check, and helpers that register
// and flush such buffers as NCCL does.
#pragma once

#include "gpu/application.h"
#include "plugin/harness/session.h"

namespace weft::test {

// A buffer that is filled with kBlank and has guard bytes on both sides. It starts `misalignment`
// bytes after a page boundary. It is in GPU memory, or in host memory if `application` is null.
class PlacedBuffer {
 public:
  PlacedBuffer(const gpu::Application* application, std::size_t size, std::size_t misalignment = 0);
  PlacedBuffer(const PlacedBuffer&) = delete;
  ~PlacedBuffer();  // Fails the test if a guard byte has changed.

  bool on_gpu() const { return application_ != nullptr; }
  Bytes bytes() const { return bytes_; }

  void write(std::uint64_t seed, std::size_t size) const;
  // The contents as the GPU sees them, which excludes a NIC's writes until they are flushed.
  std::vector<std::byte> visible() const { return visible(bytes_); }
  // Expects the first `size` visible bytes to be the payload for `seed`, and the rest to be blank.
  void expect(std::uint64_t seed, std::size_t size, Where where = Where::current()) const;
  // The host memory behind the buffer, which shows a NIC's writes whether or not they are flushed.
  Bytes backing() const;

 private:
  std::vector<std::byte> visible(Bytes part) const;
  void put(Bytes part, std::span<const std::byte> from) const;

  const gpu::Application* application_;
  std::vector<std::byte> on_host_;
  Bytes allocation_, bytes_;
};

// Which of the plugin's two registration calls a test uses for GPU memory.
enum class Route : std::uint8_t { reg_mr, reg_mr_dma_buf };

// Registers GPU memory by the given route. As in NCCL, the dma-buf's descriptor is closed as soon
// as the plugin's call returns.
Result try_register(Connection& connection, Bytes on_gpu, Route route, Memory*& memory);

// A PlacedBuffer that is registered with a connection.
class PlacedRegion : public PlacedBuffer {
 public:
  PlacedRegion(Connection& connection, const gpu::Application* application, std::size_t size,
               Route route = Route::reg_mr_dma_buf, std::size_t misalignment = 0);
  ~PlacedRegion() { dereg(); }

  void dereg();
  ReceiveBuffer first(std::size_t size, int tag = 0) const {
    return {bytes().first(size), tag, memory_};
  }
  ReceiveBuffer all(int tag = 0) const { return first(bytes().size(), tag); }

 private:
  Connection& connection_;
  Memory* memory_ = nullptr;
};

// Calls iflush, and returns its request. A null request means that the flush has already finished.
Request* start_flush(Connection& connection, std::span<const ReceiveBuffer> received);
void finish_flush(Connection& connection, Request* request, Where where = Where::current());
inline void flush(Connection& connection, const ReceiveBuffer& received,
                  Where where = Where::current()) {
  finish_flush(connection, start_flush(connection, {&received, 1}), where);
}

// Sends one message of `size` bytes from the start of the sender's region to the start of the
// receiver's, flushes it if it is in GPU memory, and checks the bytes. Both ends of the connection
// must call this function, each with its own region.
void transfer(Connection& connection, const PlacedRegion& region, std::size_t size,
              Where where = Where::current());

}  // namespace weft::test
