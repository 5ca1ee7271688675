// Connects the calling process to the emulated machine.
#pragma once

#include <string>

#include "efa/adapter.h"

namespace efa {

// Returns the machine that EFA_EMULATOR_MACHINE names, or null if the variable is not set. The
// variable is read once, when the process first lists the verbs devices, so a child that is forked
// before then can still set it to another machine.
State* machine();
const std::string& machine_folder();

// Returns this process's adapter for a NIC. The first call joins the machine and starts the
// background thread, which finishes posted operations even if the application never polls.
Adapter& adapter(int nic);
void wake_background_thread();
// This process's adapter for each NIC, or null for a NIC that it has not used.
const std::array<std::atomic<Adapter*>, kMaxNics>& adapters();
// Starts this process's NIC thread, or wakes it if it has been started.
void need_nic_thread();

// Whether this process created the adapter. Objects inherited through fork remain the parent's.
bool is_ours(const Adapter& adapter);

// The number of the last stall of the NIC's admin queue in which a command of this process timed
// out, or zero.
std::atomic<std::uint32_t>& stall_timed_out(int nic);

// Counts a registration against RLIMIT_MEMLOCK. Returns false if the limit would be exceeded.
bool lock_memory(std::uint64_t bytes);
void unlock_memory(std::uint64_t bytes);

[[noreturn, gnu::format(printf, 1, 2)]] void die(const char* format, ...);

}  // namespace efa
