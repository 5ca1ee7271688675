// Makes an emulated EFA machine, and controls it from any process.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>

#include "common/unique_fd.h"
#include "efa/spec.h"

namespace efa {

struct Counters {
  // Bytes of payload. An RDMA read counts as sent by the NIC that is read from.
  std::uint64_t bytes_sent, bytes_received;
  // Counts of the operations posted on this NIC. `sends`, `writes` and `reads` count those that
  // succeeded, and `errors` those that failed. `not_ready` counts those that found no receive
  // posted at the target at least once, whatever their outcome.
  std::uint64_t sends, writes, reads, errors, not_ready;
  // The resources that living processes now hold on this NIC.
  std::uint64_t queue_pairs, domains, registrations;
};

// A handle to an emulated machine. Every method throws if it is given a bad argument.
class Machine {
 public:
  // Makes a new machine, which lasts until the creating process destroys this object.
  explicit Machine(const Options& options);
  // Opens the machine that this process was started on.
  Machine();
  Machine(const Machine&) = delete;
  ~Machine();

  // Whether this process was started on an emulated machine.
  static bool is_present();

  // The environment variables that put a process on a machine that this object made. They must be
  // set before the process first calls libfabric. The process also needs the emulator's preloaded
  // library, which tests/efa/run provides.
  const std::map<std::string, std::string>& environment() const { return environment_; }

  // The options that the machine was made with. If an option is repeated, the last one counts.
  Options options() const;
  const Hardware& hardware() const { return state_->hardware; }
  int nics() const { return state_->nic_count; }
  // The NIC's verbs device name. libfabric's domain name is the device name followed by "-rdm".
  std::string nic_name(int nic) const;
  Counters counters(int nic) const;

  // Makes a NIC fail. Its own operations fail at once, it can create no resources, and operations
  // from other NICs get no answer.
  void fail(int nic) const;
  // Stops all traffic to and from a NIC. Operations fail after --timeout-ms, unless the NIC is
  // restored first.
  void cut_off(int nic) const;
  // Limits a NIC to this many megabits a second in each direction.
  void slow(int nic, std::uint64_t megabits) const;
  // Makes a NIC stop answering admin commands, while its data path goes on working. In each
  // process, a command blocks for `timeout` and gives ETIME, and later ones give ENODEV at once.
  void stall_admin(int nic, std::chrono::duration<double> timeout) const;
  // Makes ibv_create_ah fail on a NIC with ENODEV.
  void refuse_addresses(int nic) const;
  // Undoes every fault of a NIC. An admin command that is blocked gives ETIME now.
  void restore(int nic) const;

  // Changes the running machine's limits, given as options such as {"--max-queue-pairs=2"}.
  void limit(const Options& limits) const;

 private:
  Nic& at(int nic) const;
  void build(const Spec& spec);

  std::string folder_;
  // The process that made the machine and must remove it, or zero if this object only opened it.
  pid_t maker_ = 0;
  // The creator's lock on the folder, which keeps the machine from being removed as abandoned.
  weft::UniqueFd in_use_;
  Mapping state_;
  std::map<std::string, std::string> environment_;
};

}  // namespace efa
