// The network under test. Nothing else in the suite knows what a rail is made of.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace weft::test {

enum class Wiring {
  loopback,  // One host, whose rails are all its loopback interface.
  veth,      // Two hosts, joined by one cable and subnet for each rail.
};

struct Layout {
  Wiring wiring = Wiring::loopback;
  int rails = 1;
  int megabits = 0;  // Limits each veth rail, so that a transfer can be caught part-way.
};

struct Host {
  std::vector<std::string> rails;

  // `count` rails from `first` on, as WEFT_RAILS spells one device.
  std::string device(int count, int first = 0) const;
  // The interface's own count, in both directions. Call it from a rank on this host.
  std::uint64_t bytes_carried(int rail) const;
};

class Network {
 public:
  // Gains the right to make namespaces. The kernel allows it only before a second thread starts.
  static void prepare();
  // Why ranks see the machine's own interfaces; nothing if they see only ours.
  static std::optional<std::string> why_not_isolated();
  static std::optional<std::string> why_unavailable(const Layout& layout);

  explicit Network(const Layout& layout);  // Throws std::runtime_error.
  Network(const Network&) = delete;
  ~Network();

  // Moves the calling process to the rank's host and points the plugin at all its rails.
  const Host& enter(int rank) const;

 private:
  void lay_cables(const Layout& layout);

  std::vector<Host> hosts_;
  std::vector<int> namespaces_;
};

}  // namespace weft::test
