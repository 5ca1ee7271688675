// Models the admin queue, through which the EFA kernel driver asks a NIC to create, change and
// destroy its resources. Posting and polling do not use that queue.
#pragma once

namespace efa {

// Returns zero if the NIC answers an admin command. While the NIC's admin queue is stalled, the
// call blocks and returns ETIME, and after the process's first ETIME it returns ENODEV at once. The
// caller must hold no lock.
int admin_command(int nic);

}  // namespace efa
