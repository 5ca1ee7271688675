// A test fixture with two workers that have mailboxes, on a network that behaves as EFA does. A
// test can hold back the receiver's mail, and land it when and how it likes.
#pragma once

#include <bit>

#include "sim/timed_workers.h"

namespace weft::sim {

class MailWorkers : public TimedWorkers {
 protected:
  // A grant that has gone unused for this long has been sent again in a packet.
  static constexpr Duration kRepeatTime = 2 * engine::kLivenessInterval + 50ms;

  // The usual configuration has no eager sends, so a send is accepted only if it has a grant.
  static NodeConfig usual_config() {
    return {.rails = 2,
            .arrival_room = {4096, 2048, 64},
            .eager_max = 0,
            .timeouts = {30s, 0s, 100ms},
            .backstop = true,
            .can_retransmit = true,
            .has_mailboxes = true};
  }
  template <class T>
  static NodeConfig config_with(T NodeConfig::* field, std::type_identity_t<T> value) {
    NodeConfig config = usual_config();
    config.*field = value;
    return config;
  }

  explicit MailWorkers(const NodeConfig& config = usual_config())
      : TimedWorkers(config, {.cancels = true}) {
    step_time = 1ms;
  }

  struct HeldMail {
    void land() const { std::ranges::copy(bytes, to); }

    std::vector<std::byte> bytes;
    std::byte* to;
  };

  // From now on, `b`'s mail completes without a fault, but goes to `held` and not to its mailbox.
  void hold_mail() {
    b.transport.diverts_mail = [this](std::span<const std::byte> bytes, RemoteAddr to) {
      held.push_back({{bytes.begin(), bytes.end()}, std::bit_cast<std::byte*>(to)});
      return Fault{};
    };
  }
  void stop_holding_mail() { b.transport.diverts_mail = nullptr; }

  // Calls `check` for each way in which the mail can have landed but for one byte, and then lands
  // all of it.
  static void land_torn(const HeldMail& mail, auto check) {
    const std::vector<std::byte> before(mail.to, mail.to + mail.bytes.size());
    for (std::size_t at = 0; at < before.size(); ++at) {
      if (before[at] == mail.bytes[at]) continue;
      SCOPED_TRACE(testing::Message() << "byte " << at << " has not landed");
      mail.land();
      mail.to[at] = before[at];
      check();
    }
    mail.land();
  }

  std::vector<HeldMail> held;
};

}  // namespace weft::sim
