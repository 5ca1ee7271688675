// The counters that an EFA NIC keeps in hardware, which its driver shows in sysfs. They cover every
// process that has used the NIC, and not only Weft's traffic.
#pragma once

#include <array>
#include <cstdint>
#include <future>
#include <optional>
#include <string>
#include <string_view>

namespace weft::tool::stats {

struct EfaCounter {
  const char* name;  // The driver's name for it, from EFA_DEFINE_PORT_STATS in efa_verbs.c.
  const char* help;
};

inline constexpr std::array<EfaCounter, 7> kEfaCounters{
    {{"retrans_pkts", "Packets that the NIC has retransmitted"},
     {"retrans_timeout_events", "Times that the NIC's traffic timed out"},
     {"rx_drops", "Packets that the NIC has received and dropped"},
     {"retrans_bytes", "Bytes that the NIC has retransmitted"},
     {"unresponsive_remote_events", "Times that the NIC found a remote NIC unresponsive"},
     {"impaired_remote_conn_events", "Times that the NIC found a connection impaired"},
     {"tx_pkts", "Packets that the NIC has sent"}}};
// The places in kEfaCounters of the counters that tables have a column for.
inline constexpr std::size_t kEfaRetransmits = 0, kEfaTimeouts = 1, kEfaDrops = 2;

struct EfaReading {
  bool answered = true;  // False if the driver did not return from the reading in time.
  // In the order of kEfaCounters. A value is empty if the driver lacks that counter, as older
  // drivers lack all but rx_drops and tx_pkts.
  std::array<std::optional<std::uint64_t>, kEfaCounters.size()> values{};
};

// Returns the kernel's name for the EFA NIC behind a rail, or nothing if the rail is not on EFA.
std::optional<std::string> efa_nic_of(std::string_view rail_name);

// Starts to read a NIC's counters, in a thread that nothing has to wait for. The driver gets the
// counters with admin commands, on which a faulty NIC can block for many seconds.
std::future<EfaReading> start_reading_efa(const std::string& nic);

}  // namespace weft::tool::stats
