// A libFuzzer target for everything that is decoded from a peer. It checks that whatever is
// accepted encodes back to the bytes that it came from.
#include <algorithm>
#include <cstdlib>

#include "common/error.h"
#include "engine/wire/handle.h"
#include "engine/wire/packed_addresses.h"
#include "engine/wire/parse.h"

namespace weft::wire {
namespace {

using Bytes = std::span<const std::byte>;

void require(bool holds) {
  if (!holds) std::abort();
}

void append(QueuedFrame& to, Bytes bytes) { to.insert(to.end(), bytes.begin(), bytes.end()); }

struct Encoder {
  void operator()(const Grant& grant, std::span<const RemoteKey> keys) {
    require(keys.size() <= kMaxRails && grant.slot() < kKeySlots);
    append(packet, encode(grant));
    append(packet, std::as_bytes(keys));
  }
  void operator()(const Eager& eager, Bytes payload) {
    append(packet, payload);
    append(packet, encode(eager));
  }
  void operator()(const Note& note, Bytes bytes) {
    require(bytes.size() == note.size);
    append(packet, encode(note));
    append(packet, bytes);
  }
  void operator()(const ArrivalReport& report, std::span<const std::uint8_t> arrived) {
    require(arrived.size() == report.count && report.count <= kMaxEntries);
    append(packet, encode(report));
    append(packet, std::as_bytes(arrived));
  }
  void operator()(const auto& frame, const WorkerAddress& worker_address) {
    append(packet, encode(frame, &worker_address));
  }
  void operator()(const auto& frame) { append(packet, encode(frame)); }

  QueuedFrame packet;
};

void try_packet(std::uint32_t immediate, Bytes packet) {
  Encoder encoder;
  const bool whole = parse(immediate, packet, encoder);
  require(encoder.packet.size() <= packet.size() &&
          (!whole || encoder.packet.size() == packet.size()));
  require(std::ranges::equal(encoder.packet, packet.first(encoder.packet.size())));
}

void try_handle(std::span<const std::byte, kHandleSize> bytes) try {
  const Handle handle = read_handle(bytes);
  require(handle.rails >= 1 && handle.rails <= handle.control.size());
  require(
      std::ranges::all_of(from_field(handle.name), [](char c) { return c >= ' ' && c <= '~'; }));
  std::array<std::byte, kHandleSize> again;
  write_handle(handle, again);
  require(std::ranges::equal(again, bytes));
} catch (const SetupError& error) {
  require(!error.remedy().empty());
}

// Tests read_handle() on a handle whose fields come from the input and which write_handle() has
// encoded, because the fuzzer would never find a valid checksum by itself.
void try_sealed_handle(Bytes input) {
  Handle handle{};
  Reader reader(input);
  std::uint8_t rails = 0;
  if (!reader.get(rails) || !reader.get(handle.name) || !reader.get(handle.control)) return;
  handle.rails = rails;
  std::array<std::byte, kHandleSize> bytes;
  write_handle(handle, bytes);
  try_handle(bytes);
  if (rails == 0) return;
  const Handle back = read_handle(bytes);
  require(back.rails <= rails && std::ranges::equal(std::span(back.control).first(back.rails),
                                                    std::span(handle.control).first(back.rails)));
}

// Feeds the input straight to unpack(), and checks that whatever is accepted packs back to the same
// bytes. Fuzzing whole handles cannot give unpack() malformed addresses, because only a handle that
// write_handle() made has a valid checksum.
void try_addresses(Bytes input) {
  Reader reader(input);
  std::uint8_t count = 0;
  PackedAddresses packed{};
  if (!reader.get(count) || !reader.get(packed)) return;
  const auto addresses = unpack(packed, count);
  require(!addresses || pack(*addresses) == packed);
}

}  // namespace
}  // namespace weft::wire

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace weft::wire;
  const Bytes input = std::as_bytes(std::span(data, size));
  if (std::uint32_t immediate = 0; Reader(input).get(immediate)) {
    require(WriteImmediate::unpack(immediate).pack() == immediate);
    try_packet(immediate, input.subspan(sizeof immediate));
  }
  if (size >= kHandleSize) try_handle(input.first<kHandleSize>());
  try_sealed_handle(input);
  try_addresses(input);
  return 0;
}
