// Hands out the registered memory into which receivers write their grants for this worker's
// senders.
#pragma once

#include <deque>
#include <optional>

#include "engine/transport.h"
#include "engine/wire/mail.h"

namespace weft::engine {

class Mailboxes {
 public:
  struct Lease {
    const wire::Mailbox* mailbox;
    const Memory* memory;  // The registration that the mailbox lies in.

    wire::MailboxAddress address() const;
  };

  explicit Mailboxes(Endpoints& endpoints) : endpoints_(endpoints) {}

  // Gives nothing if the transport has no mailboxes, or if no more memory can be registered. A
  // mailbox may hold an earlier owner's records, and may get more of them.
  std::optional<Lease> take();
  void give_back(const Lease& lease) noexcept;
  // Registers another block of mailboxes. None may be free.
  void grow();

 private:
  Endpoints& endpoints_;
  // Has an element for every mailbox, so that giving one back never allocates. The first `free_`
  // are the mailboxes that are not in use.
  std::deque<Lease> leases_;
  std::size_t free_ = 0;
  bool exhausted_ = false;  // True once a registration has been refused.
};

}  // namespace weft::engine
