// Tests that a NIC which was down when memory was registered carries that memory once it is back.
#include "gpu/buffer.h"
#include "gpu/paths.h"
#include "plugin/harness/log.h"

namespace weft::test {
namespace {

void carry(Ends& ends, const PlacedRegion& from, const PlacedRegion& to, std::uint64_t seed) {
  const std::size_t size = from.bytes().size();
  from.write(seed, size);
  Request* receive = ends.receiver.post(to.all());
  Request* send = ends.sender.post(from.all());
  bool sent = false, received = false;
  until("both ends are done", [&] {
    sent = sent || ends.sender.done(send);
    received = received || ends.receiver.done(receive);
    return sent && received;
  });
  if (to.on_gpu()) flush(ends.receiver, to.all());
  to.expect(seed, size);
}

TEST(LateNic, CarriesHostAndGpuMemoryThatWasRegisteredWhileItWasDown) {
  run_alone(kUnsolicited.job(), [](Rank& rank) {
    const efa::Machine& machine = *rank.host.machine;
    const gpu::Application application;
    machine.fail(1);
    Session session;
    Ends ends = session.connect_to_self();
    const PlacedRegion host(ends.sender, nullptr, MiB),
        peer_memory(ends.receiver, &application, MiB, Route::reg_mr);
    const std::int64_t descriptors = usage().descriptors;
    {
      const PlacedRegion dma_buf(ends.receiver, &application, MiB, Route::reg_mr_dma_buf);
      std::uint64_t seed = 0;
      carry(ends, host, dma_buf, ++seed);
      EXPECT_EQ(machine.counters(1).registrations, 0U);

      machine.restore(1);
      for (const PlacedRegion* target : {&dma_buf, &peer_memory}) {
        const std::uint64_t before = machine.counters(1).bytes_received;
        until("the NIC has carried a stripe", [&] {
          carry(ends, host, *target, ++seed);
          return machine.counters(1).bytes_received - before >= MiB / 8;
        });
      }
    }
    EXPECT_EQ(usage().descriptors, descriptors);
    // A late NIC never gets the worker's mailboxes or its mailer's buffers, which it can do
    // without.
    EXPECT_EQ(machine.counters(1).registrations + 2, machine.counters(0).registrations);
    take_rail_events();
    take_warnings();
  });
}

}  // namespace
}  // namespace weft::test
