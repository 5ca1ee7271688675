// Makes an emulated machine, and controls it from any process.
#pragma once

#include <cstdint>
#include <map>
#include <string>

#include "common/unique_fd.h"
#include "efa/spec.h"

namespace efa {

struct Counters {
  // Payload. A read counts as sent by the NIC that is read from.
  std::uint64_t bytes_sent, bytes_received;
  // Operations posted on this NIC that succeeded; that failed; that met no receive at first.
  std::uint64_t sends, writes, reads, errors, not_ready;
  // Held now, by living processes.
  std::uint64_t queue_pairs, domains, registrations;
};

// Everything here throws on a bad argument.
class Machine {
 public:
  // A new machine, which lasts as long as this object does in this process.
  explicit Machine(const Options& options);
  // The one that this process was started on.
  Machine();
  Machine(const Machine&) = delete;
  ~Machine();

  static bool is_present();

  // What puts a process on a new machine, if set before it first calls libfabric. It needs the
  // preloaded library too, which tests/efa/run provides.
  const std::map<std::string, std::string>& environment() const { return environment_; }

  Options options() const;  // That it was made with. In a list of options, the last word counts.
  const Hardware& hardware() const { return state_->hardware; }
  int nics() const { return state_->nic_count; }
  std::string nic_name(int nic) const;  // libfabric's domain is this and "-rdm".
  Counters counters(int nic) const;

  // Its own operations fail at once, and it can create nothing. Peers find it silent.
  void fail(int nic) const;
  // Nothing passes either way. Operations fail after --timeout-ms, unless it is restored first.
  void cut_off(int nic) const;
  void slow(int nic, std::uint64_t megabits) const;  // In each direction.
  void restore(int nic) const;                       // Undoes all three.

  void limit(const Options& limits) const;  // Such as {"--max-queue-pairs=2"}.

 private:
  Nic& at(int nic) const;
  void build(const Spec& spec);

  std::string folder_;
  pid_t maker_ = 0;
  weft::UniqueFd in_use_;
  Mapping state_;
  std::map<std::string, std::string> environment_;
};

}  // namespace efa
