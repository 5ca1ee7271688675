// The thread that does the NICs' work for the queues of one process that use the direct data path.
#pragma once

#include "efa/state.h"

namespace efa {

// The body of the thread, which `process`, the calling process's entry, lets others wake.
[[noreturn]] void run_nic_thread(ProcessEntry& process);

// Makes a process's NIC thread look for work at once.
void wake_nic_thread(ProcessEntry& process);

}  // namespace efa
