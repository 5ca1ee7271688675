// Implements the checked buffers of the GPU tests, and the helpers that register, transfer and
// flush them.
#include "gpu/buffer.h"

#include <unistd.h>

#include "gpu/stand_in.h"

namespace weft::test {

PlacedBuffer::PlacedBuffer(const gpu::Application* application, std::size_t size,
                           std::size_t misalignment)
    : application_(application) {
  const std::size_t page = getpagesize();
  std::vector blank(misalignment + size + 2 * page, kBlank);
  if (on_gpu()) {
    allocation_ = application->allocate(blank.size());
    put(allocation_, blank);
  } else {
    allocation_ = on_host_ = std::move(blank);
  }
  bytes_ =
      allocation_.subspan(page - gpu::address_of(allocation_.data()) % page + misalignment, size);
}

PlacedBuffer::~PlacedBuffer() {
  const Bytes whole{gpu::pointer_to(gpu::backing_of(gpu::address_of(allocation_.data()))),
                    allocation_.size()};
  const std::size_t before = bytes_.data() - allocation_.data();
  expect_all(whole.first(before), kBlank);
  expect_all(whole.subspan(before + bytes_.size()), kBlank);
  if (on_gpu()) application_->free(allocation_);
}

Bytes PlacedBuffer::backing() const {
  return {gpu::pointer_to(gpu::backing_of(gpu::address_of(bytes_.data()))), bytes_.size()};
}

std::vector<std::byte> PlacedBuffer::visible(Bytes part) const {
  return on_gpu() ? application_->read(part) : std::vector(part.begin(), part.end());
}

void PlacedBuffer::put(Bytes part, std::span<const std::byte> from) const {
  if (on_gpu()) return application_->write(part, from);
  std::ranges::copy(from, part.begin());
}

void PlacedBuffer::write(std::uint64_t seed, std::size_t size) const {
  std::vector contents(bytes_.size(), kBlank);
  write_payload(Bytes(contents).first(size), seed);
  put(bytes_, contents);
}

void PlacedBuffer::expect(std::uint64_t seed, std::size_t size, Where where) const {
  std::vector<std::byte> seen = visible();
  expect_payload(seen, size, seed, where);
}

Result try_register(Connection& connection, Bytes on_gpu, Route route, Memory*& memory) {
  Plugin& plugin = connection.plugin();
  if (route == Route::reg_mr)
    return plugin.reg_mr(connection.comm(), on_gpu, abi::kPtrCuda, memory);
  const std::size_t page = getpagesize();
  const UniqueFd exported =
      gpu::must(gpu::must(gpu::find_accelerator())
                    ->export_dma_buf({on_gpu.data(), (on_gpu.size() + page - 1) / page * page}));
  return plugin.reg_mr_dma_buf(connection.comm(), on_gpu, abi::kPtrCuda, 0, exported.number(),
                               memory);
}

PlacedRegion::PlacedRegion(Connection& connection, const gpu::Application* application,
                           std::size_t size, Route route, std::size_t misalignment)
    : PlacedBuffer(application, size, misalignment), connection_(connection) {
  if (on_gpu()) {
    EXPECT_OK(try_register(connection, bytes(), route, memory_));
    EXPECT_NE(memory_, nullptr);
  } else {
    memory_ = connection.reg(bytes());
  }
}

void PlacedRegion::dereg() {
  Memory* memory = std::exchange(memory_, nullptr);
  if (memory != nullptr && connection_.comm() != nullptr) connection_.dereg(memory);
}

Request* start_flush(Connection& connection, std::span<const ReceiveBuffer> received) {
  auto* request = stale<Request>();
  EXPECT_OK(connection.plugin().iflush(connection.comm(), received, request));
  EXPECT_NE(request, stale<Request>()) << "iflush must always write *request";
  return request;
}

void finish_flush(Connection& connection, Request* request, Where where) {
  if (request != nullptr)
    until("the flush is done", [&] { return connection.done(request); }, where);
}

void transfer(Connection& connection, const PlacedRegion& region, std::size_t size, Where where) {
  const testing::ScopedTrace trace(where.file_name(), static_cast<int>(where.line()), size);
  const bool sends = connection.sends();
  region.write(size, sends ? size : 0);
  Request* request = connection.post(sends ? region.first(size) : region.all(), where);
  EXPECT_EQ(connection.wait(request, where), static_cast<int>(size));
  if (!sends && region.on_gpu() && size > 0) flush(connection, region.first(size), where);
  region.expect(size, size, where);
}

}  // namespace weft::test
