// Tests the encoding and parsing of handles, immediates and frames.
#include <gmock/gmock.h>

#include "common/error.h"
#include "engine/wire/handle.h"
#include "engine/wire/packed_addresses.h"
#include "engine/wire/parse.h"
#include "sim/random.h"

namespace weft::wire {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using HandleBytes = std::array<std::byte, kHandleSize>;

HandleBytes sample_handle() {
  Handle handle{
      .worker = WorkerId{7}, .listener = 9, .name = to_field<ShortName>("host:1"), .rails = 2};
  handle.control[1].bytes[31] = std::byte{5};
  handle.tuning = 0x8765'4321;
  HandleBytes bytes;
  write_handle(handle, bytes);
  return bytes;
}

TEST(Handle, ReadsBackWhatWasWritten) {
  const Handle handle = read_handle(sample_handle());
  EXPECT_EQ(handle.worker, WorkerId{7});
  EXPECT_EQ(handle.listener, 9U);
  EXPECT_EQ(handle.tuning, 0x8765'4321U);
  EXPECT_EQ(handle.rails, 2U);
  EXPECT_EQ(handle.control[1].bytes[31], std::byte{5});
  EXPECT_EQ(from_field(handle.name), "host:1");
}

TEST(Handle, ShortensALongNameToTheEndOfItsFirstLabel) {
  const auto shortened = [](const char* host) {
    return from_field(shorten({.host = {host}, .pid = 4117}));
  };
  EXPECT_EQ(shortened("10.0.3.25"), "10.0.3.25:4117");
  EXPECT_EQ(shortened("ip-10-0-3-25.us-west-2.compute.internal"), "ip-10-0-3-25:4117");
  EXPECT_EQ(shortened("language-model-fsdp-worker-12.jobs"), "~e-model-fsdp-worker-12:4117");
}

// Makes an address from a pattern, in which each ? is a random byte, each 0 a zero, and any other
// character itself.
Address random_address(std::string_view pattern, sim::Random& random) {
  Address address;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (pattern[at] == '0') continue;
    address.bytes[at] =
        static_cast<std::byte>(pattern[at] == '?' ? random.below(256) : pattern[at]);
  }
  return address;
}

TEST(Handle, KeepsTheFirstAddressesThatFitAndMissingOnesTakeNoRoom) {
  const std::pair<std::string_view, unsigned> kinds[] = {
      {"f0??????", 8},                      // IPv4.
      {"ll000000???mm?????00????", 4},      // EFA: a GID from a MAC, a queue pair and a qkey.
      {"f0??????????????????????????", 2},  // IPv6.
      {"????????????????????????????????", 1}};
  for (unsigned seed = 0; seed < 4000; ++seed) {
    sim::Random random(seed);
    const auto& [pattern, room] = kinds[seed % std::size(kinds)];
    Handle handle{.rails = 1 + random.below(kMaxRails)};
    unsigned promised = 0;
    for (unsigned rail = 0, present = 0; rail < handle.rails; ++rail) {
      if (random.below(4) != 0) {
        handle.control[rail] = random_address(pattern, random);
        ++present;
      }
      if (present <= room) ++promised;
    }
    HandleBytes bytes;
    write_handle(handle, bytes);
    const Handle back = read_handle(bytes);
    ASSERT_TRUE(promised <= back.rails && back.rails <= handle.rails) << "seed " << seed;
    std::ranges::fill(std::span(handle.control).subspan(back.rails), Address{});
    ASSERT_EQ(back.control, handle.control) << "seed " << seed;
  }
}

TEST(Handle, AddressesThatOverrunOrAreOddlyPackedAreRefused) {
  EXPECT_FALSE(unpack({.varying = ~0U, .present = 0xff}, 8));
  EXPECT_FALSE(unpack({}, 9));
  const PackedAddresses second{.shared = 1, .present = 2, .bytes = {std::byte{7}}};
  EXPECT_TRUE(unpack(second, 2));
  EXPECT_FALSE(unpack(second, 1));
  EXPECT_FALSE(unpack({.varying = 1, .present = 2, .bytes = {std::byte{7}}}, 2));
}

TEST(Handle, AnyFlippedBitIsNoticed) {
  for (std::size_t bit = 0; bit < 8 * kHandleSize; ++bit) {
    HandleBytes bytes = sample_handle();
    bytes[bit / 8] ^= std::byte{1} << bit % 8;
    EXPECT_THROW(read_handle(bytes), SetupError) << "bit " << bit;
  }
}

TEST(Handle, AnotherProtocolVersionIsNamedInTheError) {
  HandleBytes bytes = sample_handle();
  bytes[4] = std::byte{99};
  EXPECT_THAT([&] { read_handle(bytes); }, ThrowsMessage<SetupError>(HasSubstr("version 99")));
}

TEST(Handle, ANameIsSafeToPrint) {
  EXPECT_EQ(from_field(to_field<Family>("a\n\x1b[2Jbcdefg")), "a??[2Jbc");
}

TEST(Immediate, FieldsLieWhereTheProtocolSays) {
  constexpr WriteImmediate immediate{
      .connection = 0x4001, .generation = 9, .entry = 0x101, .stripe = 5, .last = true};
  EXPECT_EQ(immediate.pack(), 0x4001U << 17 | 9U << 13 | 0x101U << 4 | 5U << 1 | 1U);
  EXPECT_EQ(WriteImmediate::unpack(immediate.pack()), immediate);
  EXPECT_EQ(PacketImmediate{8064}.pack(), 7U << 16 | 8064U);
}

TEST(Immediate, AStandingWriteNamesItsRingItsSlotAndTheLowBitsOfItsEntry) {
  EXPECT_EQ(StandingEntry::pack(0xffff'fff1, Place(1, 5)), 1U << 8 | 5U << 5 | 0x11U);
  for (unsigned ring = 0; ring < Place::kRings; ++ring) {
    for (unsigned slot = 0; slot < Place::kSlots; ++slot) {
      const Place place = StandingEntry::place_of(StandingEntry::pack(31, Place(ring, slot)));
      EXPECT_TRUE(place);
      EXPECT_EQ(place.ring(), ring);
      EXPECT_EQ(place.slot(), slot);
    }
  }
  EXPECT_FALSE(Place{});
}

TEST(Frames, HaveTheSizesTheProtocolSays) {
  const WorkerAddress worker_address{.head = {.rails = 3}};
  EXPECT_EQ(sizeof(Eager), 20U);
  EXPECT_EQ(encode(EagerAck{}).size(), 12U);
  EXPECT_EQ(encode(ConnectRequest{}, &worker_address).size(), 24U + 32 + 104 + 3 * 104);
  EXPECT_EQ(encode(ConnectReply{}, &worker_address).size(), 24U + 104 + 3 * 104);
  EXPECT_EQ(encode(AddressUpdate{}, &worker_address).size(), 8U + 104 + 3 * 104);
  EXPECT_EQ(encode(ConnectReject{}).size(), 16U);
  EXPECT_EQ(encode(Close{}).size(), 24U);
  EXPECT_EQ(encode(AddressAck{}).size(), 16U);
  EXPECT_EQ(encode(Keepalive{}).size(), 16U);
  EXPECT_EQ(encode(ArrivalQuery{}).size(), 16U);
  EXPECT_EQ(encode(ArrivalReport{}).size(), 20U);
  EXPECT_EQ(encode(Note{}).size(), 16U);
  EXPECT_EQ(encode(CountCheck{}).size(), 16U);
  EXPECT_EQ(encode(PlacementConfirm{}).size(), 20U);
}

struct Parsed {
  bool whole;
  std::vector<Kind> kinds;
};

Parsed parsed(std::span<const std::byte> packet, std::uint32_t payload = 0) {
  Parsed result;
  result.whole =
      parse(PacketImmediate{payload}.pack(), packet,
            [&](const auto& frame, const auto&...) { result.kinds.push_back(frame.kind); });
  return result;
}

TEST(Parse, ACutPacketYieldsOnlyItsWholeFrames) {
  const WorkerAddress worker_address{.head = {.rails = 2}};
  QueuedFrame packet = encode(ConnectRequest{}, &worker_address);
  const std::size_t first = packet.size();
  std::ranges::copy(encode(Close{}), std::back_inserter(packet));
  EXPECT_THAT(parsed(packet).kinds, ElementsAre(Kind::connect_request, Kind::close));
  for (std::size_t size = 0; size < packet.size(); ++size) {
    const Parsed cut = parsed(std::span(packet).first(size));
    EXPECT_EQ(cut.whole, size == first);
    EXPECT_EQ(cut.kinds.size(), size >= first ? 1U : 0U);
  }
}

TEST(Parse, CountsBeyondTheLimitsAreRefused) {
  QueuedFrame grant = encode(Grant{.keys = static_cast<std::uint8_t>(Grant::KeyCount::put(9))});
  grant.resize(1000);
  EXPECT_THAT(parsed(grant).kinds, testing::IsEmpty());
  for (const unsigned count : {kMaxEntries, kMaxEntries + 1}) {
    QueuedFrame report = encode(ArrivalReport{.count = static_cast<std::uint16_t>(count)});
    report.resize(report.size() + count);
    EXPECT_EQ(parsed(report).whole, count == kMaxEntries);
  }
  const WorkerAddress no_rails{};
  EXPECT_FALSE(parsed(encode(AddressUpdate{}, &no_rails)).whole);
}

TEST(Parse, OnlyAnEagerFrameMayFollowAPayload) {
  const auto after_payload = [](const QueuedFrame& frame) {
    QueuedFrame packet(5);
    std::ranges::copy(frame, std::back_inserter(packet));
    return parsed(packet, 5);
  };
  EXPECT_THAT(after_payload(encode(Eager{})).kinds, ElementsAre(Kind::eager));
  EXPECT_FALSE(after_payload(encode(Close{})).whole);
}

}  // namespace
}  // namespace weft::wire
