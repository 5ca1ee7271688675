// The byte layout of a connection handle, and the checks on one that a peer made.
#include "engine/wire/handle.h"

#include <algorithm>

#include "common/error.h"
#include "common/format.h"
#include "common/text.h"
#include "engine/wire/packed_addresses.h"

namespace weft::wire {
namespace {

// The handle as it is sent. `magic` and `version` must keep their places in every protocol version,
// so that any release can name a mismatch.
struct Layout {
  std::array<char, 4> magic;
  std::uint16_t version;
  std::uint8_t rails;
  std::uint8_t terms;
  WorkerId worker;
  std::uint32_t listener;
  std::uint32_t tuning;
  PackedAddresses control;
  Family family;
  ShortName name;
  std::uint32_t checksum;
};
static_assert(sizeof(Layout) == kHandleSize && Record<Layout>);

constexpr std::array<char, 4> kMagic{'W', 'e', 'f', 't'};

std::uint32_t checksum(const Layout& layout) {
  return stable_hash({reinterpret_cast<const char*>(&layout), offsetof(Layout, checksum)});
}

}  // namespace

// The hosts of one job have names that differ at the end of their first label, so a long name loses
// its domain first, and then its start.
ShortName shorten(const ProcessName& name) {
  std::string text = name.address();
  if (text.size() > sizeof(ShortName))
    text = formatted("{}:{}", split(name.host.text(), '.').front(), name.pid);
  if (text.size() > sizeof(ShortName)) text.replace(0, text.size() - sizeof(ShortName) + 1, "~");
  return to_field<ShortName>(text);
}

void write_handle(const Handle& handle, std::span<std::byte, kHandleSize> bytes) {
  auto kept = std::span(handle.control).first(std::min(handle.rails, kMaxRails));
  while (!pack(kept)) kept = kept.first(kept.size() - 1);
  Layout layout{.magic = kMagic,
                .version = kVersion,
                .rails = static_cast<std::uint8_t>(kept.size()),
                .terms = handle.terms,
                .worker = handle.worker,
                .listener = handle.listener,
                .tuning = handle.tuning,
                .control = *pack(kept),
                .family = handle.family,
                .name = handle.name};
  layout.checksum = checksum(layout);
  Writer(bytes).put(layout);
}

Handle read_handle(std::span<const std::byte, kHandleSize> bytes) {
  Layout layout;
  if (!Reader(bytes).get(layout) || layout.magic != kMagic) {
    throw SetupError(Blame::usage, "the peer's connection handle was not made by Weft",
                     "load the same NCCL_NET_PLUGIN on every rank, and look in the peer's log for "
                     "why Weft did not start there");
  }
  if (layout.version != kVersion) {
    throw SetupError(Blame::usage,
                     formatted("the peer's handle is of protocol version {}, and ours is {}",
                               layout.version, kVersion),
                     "install the same release of Weft on every host");
  }
  const auto control = unpack(layout.control, layout.rails);
  if (layout.checksum != checksum(layout) || layout.rails < 1 || !control) {
    throw SetupError(Blame::usage, "the peer's connection handle is damaged",
                     "pass all 128 bytes from listen to connect unchanged");
  }
  return {.worker = layout.worker,
          .listener = layout.listener,
          .control = *control,
          .family = layout.family,
          .name = layout.name,
          .rails = layout.rails,
          .terms = layout.terms,
          .tuning = layout.tuning};
}

std::string from_field(std::span<const char> field) {
  return printable({field.begin(), std::ranges::find(field, '\0')});
}

}  // namespace weft::wire
