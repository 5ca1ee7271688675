// Registers mailboxes in blocks, and recycles them.
#include "engine/p2p/mailboxes.h"

#include <algorithm>

namespace weft::engine {

wire::MailboxAddress Mailboxes::Lease::address() const {
  return {.start = memory->remote(reinterpret_cast<const std::byte*>(mailbox)),
          .keys = wire::narrow(memory->keys),
          .rails = memory->rails & first_rails(wire::kMailRails)};
}

std::optional<Mailboxes::Lease> Mailboxes::take() {
  if (free_ == 0 && endpoints_.capabilities().has_mailboxes && !exhausted_) grow();
  if (free_ == 0) return {};
  return leases_[--free_];
}

void Mailboxes::give_back(const Lease& lease) noexcept { leases_[free_++] = lease; }

// Each block doubles the number of mailboxes, up to a limit, because a registration is slow and
// locks its pages whether they are used or not.
void Mailboxes::grow() {
  constexpr std::size_t kSmallestBlock = 64, kLargestBlock = 512;
  const std::size_t count = std::clamp(leases_.size(), kSmallestBlock, kLargestBlock);
  const Memory* memory =
      endpoints_.try_allocate(count * sizeof(wire::Mailbox), MemoryUse::mailboxes);
  exhausted_ = !memory;
  if (!memory) return;
  const auto* block = reinterpret_cast<const wire::Mailbox*>(memory->bytes.data());
  for (; free_ < count; ++free_) leases_.push_front({block + free_, memory});
}

}  // namespace weft::engine
