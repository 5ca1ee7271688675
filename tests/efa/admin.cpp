// Makes admin commands wait and fail while Machine::stall_admin is in force.
#include "efa/admin.h"

#include <cerrno>
#include <chrono>
#include <thread>

#include "efa/process.h"

namespace efa {

int admin_command(int nic) {
  using Clock = std::chrono::steady_clock;
  const AdminQueue& queue = machine()->nic(nic).admin;
  const std::uint32_t stall = queue.current_stall;
  if (stall == 0) return 0;
  if (stall_timed_out(nic) == stall) return ENODEV;
  const auto deadline = Clock::now() + std::chrono::milliseconds(queue.timeout_ms);
  while (queue.current_stall == stall && Clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  stall_timed_out(nic) = stall;
  return ETIME;
}

}  // namespace efa
